/* Processes of one node that overlap in time, and each write the same file when they end.
 *
 * The first to write may replace what was there before, and the others must add to it. All that
 * they share is locks on the file's folder, so a rank that is killed holds nobody up. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct ranks {
    const char *path;
    int folder;   /* holds this rank's locks, and is closed on exec */
    off_t before; /* stands for the file as the first of the ranks found it */
};

/* `path` must last. Complains on failure. */
bool ranks_join(struct ranks *ranks, const char *path);
/* Waits until no other rank writes. Complains on failure. */
bool ranks_take_turn(const struct ranks *ranks);
/* Whether the file is another than the first of them found. */
bool ranks_have_written(const struct ranks *ranks);
