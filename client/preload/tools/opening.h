/* A source's opening is its directives up to an #include, which many kernels may have in common.
 * This learns which openings recur in a job. For those, nvcc's programs need not start from the
 * top; see trace/held/process.h. */
#pragma once

#include "client/preload/tools/command.h"

enum {
    MOST_STOPS = 32
};

struct opening {
    /* The places to cut it: at the top, where nvcc includes cuda_runtime.h, and after each #include
     * that is outside any #if. */
    struct stop {
        size_t size, line; /* where the rest of the source begins */
        struct checksum key;
    } stops[MOST_STOPS];
    size_t stop_count;
    size_t first_local; /* the stops from here on have a header from beside the source */
};

/* Before the run. Puts the longest that the job has seen before into the notes. */
void opening_choose(struct opening *opening, const struct command *command, struct notes *notes);
/* After the run. */
void opening_learn(const struct opening *opening, const struct command *command,
                   struct notes *notes);
