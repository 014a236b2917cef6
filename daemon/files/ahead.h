/* The files that one client has been asked for ahead of need, on a worker's guesses. None of them
 * counts as served, or enters a manifest, until the worker asks for it. */
#pragma once

#include "daemon/files/caller.h"
#include "daemon/files/served.h"

/* Zero is empty. */
struct ahead {
    struct buffer guesses; /* not yet asked for; each path ends with a NUL */
    size_t guess_count;
    struct buffer asked; /* the paths of the last ask */
    struct served *answers;
};

void ahead_add_guesses(struct ahead *ahead, struct bytes guesses);
/* Asks for `wanted`, and after it for the guesses. */
void ahead_ask(struct ahead *ahead, struct ask *ask, const struct origin *origin,
               const char *wanted);
/* Keeps what the answer to that says of the guesses. Returns how many bytes of files it has kept.
 */
size_t ahead_keep(struct ahead *ahead, const struct answer *answer);
/* NULL unless it has been answered. */
const struct served_path *ahead_find(const struct ahead *ahead, const char *path);
void ahead_clear(struct ahead *ahead);
