/* What a job gave. Its encoding is also what the caches store, so a change to it is a change of
 * their formats. */
#pragma once

#include "daemon/job/job.h"

enum outcome_flag {
    OUTCOME_VOLATILE = 1,     /* depends on the clock or on a passing fault: never stored */
    OUTCOME_SHOWS_FOLDER = 2, /* it holds for no other folder in the source's name */
    OUTCOME_USED_PCH = 4,
    OUTCOME_READ_MUCH = 8 /* it read enough headers for precompiling them to pay */
};

struct outcome {
    enum code code;
    unsigned nvrtc_status;
    unsigned flags;
    uint64_t wall_us;
    const char *message; /* "" where the log says it */
    const char *hint;
    struct bytes log;
    struct bytes outputs[OUTPUT_COUNT];
    struct strings lowered; /* one for each of the job's names */
};

void outcome_encode(const struct outcome *outcome, struct buffer *out);
/* The outcome points into the reader's bytes, which may be anything. */
void outcome_decode(struct outcome *outcome, struct reader *reader, struct arena *arena);

/* OUTPUT_OTHER of JOB_PROBE is an array of these. */
struct device {
    char name[128];
    char uuid[48];
    uint64_t memory_bytes;
    uint32_t arch;
    uint32_t multiprocessors;
    uint32_t max_threads_per_block;
    uint32_t max_shared_bytes_per_block;
    uint32_t max_registers_per_block;
    uint32_t exclusive;
};

/* OUTPUT_OTHER of JOB_VERIFY has one of these for each name. */
struct loaded_kernel {
    uint32_t max_threads_per_block, shared_bytes, constant_bytes, local_bytes, registers;
};
