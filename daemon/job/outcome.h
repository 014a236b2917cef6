/* What a job gave. Its encoding is also what the caches store, so a change to it is a change of
 * their formats. */
#pragma once

#include "daemon/job/job.h"

/* Under this, using a precompiled header takes as long as parsing. */
#define MUCH_HEADER_BYTES (32 * KIB)

enum outcome_flag {
    OUTCOME_VOLATILE = 1,     /* depends on the clock or on a passing fault: never stored */
    OUTCOME_SHOWS_FOLDER = 2, /* it holds for no other folder in the source's name */
    /* Up to release 0.4.0, which used precompiled headers where they changed the result. */
    OUTCOME_USED_UNSAFE_PCH = 4,
    OUTCOME_READ_MUCH = 8, /* it read enough headers for precompiling them to pay */
    /* There is no result, as it may have recorded the made-up current folder or file times. The
     * job has to run with JOB_TIMED and the client's own. */
    OUTCOME_NEEDS_PLACE = 16,
    OUTCOME_USED_PCH = 32
};

struct named_output {
    const char *type; /* see nvrtc_output_type() */
    struct bytes data;
};

struct outcome {
    enum code code;
    unsigned nvrtc_status;
    unsigned flags;
    uint64_t wall_us;
    uint64_t cpu_us;     /* 0 if it is not known. It is stored in whole milliseconds */
    const char *message; /* "" where the log says it */
    const char *hint;
    struct bytes log;
    enum output type;
    struct bytes image;     /* the output that the job asked for */
    struct strings lowered; /* one for each of the job's names */
    /* For an exact compile instead: each output that NVRTC has a function for, empty or not. */
    struct named_output *named;
    size_t named_count;
};

void outcome_encode(const struct outcome *outcome, struct buffer *out);
/* Reads to the reader's end. The outcome points into its bytes, which may be anything. */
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
