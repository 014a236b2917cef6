/* Guesses which paths NVRTC will try next, from the #include lines of what it has read. The daemon
 * then asks the client for many in one trip. A wrong guess costs a little time, and nothing else.
 */
#pragma once

#include "daemon/base/string_set.h"
#include "daemon/job/job.h"

/* Zero has read nothing. */
struct guesser {
    struct unread *unread;
    struct string_set names, paths; /* that have been guessed */
    struct strings folders;         /* each -I */
    bool has_folders;
};

/* Both stay the caller's, for as long as the guesser lasts. */
void guesser_note(struct guesser *guesser, struct arena *arena, const char *path,
                  struct bytes text);
/* The paths that follow from the texts noted since the last call. */
struct strings guesser_take(struct guesser *guesser, const struct job *job);
void guesser_free(struct guesser *guesser);
