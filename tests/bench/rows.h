/* The benchmark's table: what is measured, against what, and what it should reach. */
#pragma once

#include "tests/bench/job.h"

#define MOST_ROUNDS 100

/* One round's figures, in the row's unit. */
struct sample {
    double cupj, baseline;
    double pch; /* NVRTC with its own warm precompiled header, or 0 */
};

/* One row in the making. It has a new daemon to itself. */
struct trial {
    struct job job; /* the row's kernel on that daemon, with NEW_CODE */
    size_t rounds, threads;
    struct sample samples[MOST_ROUNDS];
    const char *skipped; /* why there are no samples */
};

enum unit {
    UNIT_SECONDS,
    UNIT_PER_SECOND,
    UNIT_BYTES
};

/* Met if any bound that is not 0 holds. */
struct target {
    double speed;  /* at least so many times as fast as the baseline */
    double cost;   /* at most so many times the baseline's figure */
    double least;  /* cupj's own figure */
    double most;   /* likewise */
    double excess; /* at most so much above the baseline's figure */
};

typedef void measure(struct trial *trial);

struct row {
    const char *id, *title, *baseline;
    struct target target;
    enum unit unit;
    measure *measure;
    const struct kernel *kernel;
    const char *daemon_flag;
};

extern const struct row rows[];
extern const size_t row_count;
