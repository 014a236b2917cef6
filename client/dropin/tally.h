/* What all the runs of nvcc and ptxas under one `run` share. Each is a short process of its own,
 * whose standard error a framework swallows. So the process that `run` became prints their summary.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/program.h"

struct tally {
    _Atomic int64_t shunned_until; /* after the daemon has hung */
    struct program_tally {
        atomic_size_t served, run, not_kept;
        _Atomic uint64_t saved_ms;
        char first_reason[256]; /* for one that was not kept */
    } programs[PROGRAM_COUNT];
};

/* Makes one that lasts as long as this process, and names it to all that it starts. */
void tally_create(void);
/* NULL if there is none within reach. It stays mapped. */
struct tally *tally_open(void);
/* Whether this process made it. */
bool tally_is_ours(void);
