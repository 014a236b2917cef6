/* Rows in which an empty daemon builds a series of new kernels, one at a time. A figure is the mean
 * time of one, so it includes the first, which has no precompiled header. */
#include <stdio.h>

#include "tests/bench/rows.h"
#include "tests/bench/system.h"
#include "tests/bench/timing.h"

enum {
    SWEEP_LENGTH = 40,
    /* NVRTC takes as long for each of a sweep, so a few of them stand for all. */
    SWEEP_BASELINE_LENGTH = 3,
    /* A longer series would do better: the daemon stops making headers that nobody uses. */
    UNSHARED_LENGTH = 5
};

static double mean_time(action *act, struct job *job, size_t count)
{
    double start = time_now();
    for (size_t i = 0; i < count; i++)
        act(job);
    return (time_now() - start) / (double)count;
}

static void measure_series(struct trial *trial, enum novelty novelty, size_t length,
                           size_t baseline_length)
{
    struct job *job = &trial->job;
    job->novelty = novelty;
    for (size_t i = 0; i < trial->rounds; i++) {
        trial->samples[i].cupj = mean_time(job_miss, job, length);
        daemon_clear(job->daemon);
        trial->samples[i].baseline = mean_time(job_compile, job, baseline_length);
    }
}

void measure_option_sweep(struct trial *trial)
{
    measure_series(trial, NEW_OPTION, SWEEP_LENGTH, SWEEP_BASELINE_LENGTH);
}

void measure_define_sweep(struct trial *trial)
{
    measure_series(trial, NEW_DEFINE, SWEEP_LENGTH, SWEEP_BASELINE_LENGTH);
}

void measure_code_sweep(struct trial *trial)
{
    FILE *header = fopen(WARNING_HEADER, "we");
    require(header && fputs("inline __device__ void warns() { int unused; }\n", header) >= 0 &&
                fclose(header) == 0,
            WARNING_HEADER);
    measure_series(trial, NEW_CODE, SWEEP_LENGTH, SWEEP_BASELINE_LENGTH);
}

void measure_unshared(struct trial *trial)
{
    measure_series(trial, NEW_OPENING, UNSHARED_LENGTH, UNSHARED_LENGTH);
}
