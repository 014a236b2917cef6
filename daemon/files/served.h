/* What a running compile has learned of its client's files. It becomes the result's manifest. */
#pragma once

#include "daemon/files/client.h"
#include "daemon/job/kind.h"

/* Tells which of a sequence of stamps are of one file, as links to it are. Zero is empty. */
struct aliases {
    struct alias *slots;
    size_t capacity, count;
};

void aliases_free(struct aliases *aliases);
/* Makes room for `count` files in all. */
void aliases_reserve(struct aliases *aliases, size_t count);
/* The index under which this file was first noted, which is `index` if that is now. */
uint32_t aliases_note(struct aliases *aliases, const struct stamp *stamp, uint32_t index);

struct served_path {
    struct node node;
    struct manifest_item item;
    struct stamp stamp;
    struct blob *content; /* NULL unless it is a file */
};

struct served {
    struct arena *arena;
    struct served_path **paths; /* in the order in which they were asked for */
    size_t count, capacity;
    size_t bytes;
    bool timed;
    struct table by_path;
    struct aliases aliases;
};

/* Its arena is its one owner; hold and release that. */
struct served *served_new(bool timed);
const struct served_path *served_find(const struct served *served, const char *path);
/* Holds `content`. It and `digest` are NULL unless the stamp is a file's. NULL past a limit. */
const struct served_path *served_add(struct served *served, const char *path,
                                     const struct stamp *stamp, const struct digest *digest,
                                     struct blob *content, struct error *error);
/* The frame that tells a worker of it. */
struct buffer served_frame(const struct served_path *path);

/* The entry for what a worker delivered after it had read these files; NULL if the outcome
 * is malformed. May run off the loop, if nothing is added meanwhile. */
struct entry *served_entry(const struct served *served, const struct job *job,
                           const struct digest *key, const struct tenant *tenant,
                           struct bytes outcome);

/* The files that one client has been asked for ahead of need, on a worker's guesses. None of them
 * counts as served, or enters a manifest, until the worker asks for it. Zero is empty. */
struct prefetch {
    struct buffer guesses; /* not yet asked for; each path ends with a NUL */
    size_t guess_count;
    struct buffer asked; /* the paths of the last ask */
    struct served *answers;
};

void prefetch_add_guesses(struct prefetch *prefetch, struct bytes guesses);
/* Asks for `wanted`, and after it for the guesses. */
void prefetch_ask(struct prefetch *prefetch, struct ask *ask, const struct origin *origin,
                  const char *wanted);
/* Keeps what the answer to that says of the guesses. Returns how many bytes of files it has kept.
 */
size_t prefetch_keep(struct prefetch *prefetch, const struct answer *answer);
/* NULL unless it has been answered. */
const struct served_path *prefetch_find(const struct prefetch *prefetch, const char *path);
void prefetch_clear(struct prefetch *prefetch);
