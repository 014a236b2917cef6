/* Rows in which every build is of a kernel never seen before. */
#include "tests/bench/nvrtc.h"
#include "tests/bench/rows.h"
#include "tests/bench/timing.h"

/* A daemon may find that some headers are not worth precompiling. */
#define PCH_PATIENCE_SECONDS 5

void measure_miss(struct trial *trial)
{
    struct job *job = &trial->job;
    for (size_t i = 0; i < trial->rounds; i++) {
        trial->samples[i].cupj = time_median(job_miss, job, job->kernel->repeats);
        trial->samples[i].baseline = time_median(job_compile, job, job->kernel->repeats);
    }
}

/* CUB takes half a minute on 16 threads, so one measurement serves all rounds and rows. */
static double threaded_nvrtc_rate(struct trial *trial)
{
    static double cub_rate;
    if (trial->job.kernel != &kernel_cub)
        return time_rate(job_compile, &trial->job, 0, trial->threads, 1);
    if (cub_rate == 0)
        cub_rate = time_rate(job_compile, &trial->job, 0, trial->threads, 1);
    return cub_rate;
}

void measure_threads(struct trial *trial)
{
    struct job *job = &trial->job;
    struct job start_workers = {.daemon = job->daemon, .kernel = &kernel_small};
    time_rate(job_miss, &start_workers, 0, trial->threads, 2);
    for (size_t i = 0; i < trial->rounds; i++) {
        trial->samples[i].cupj = time_rate(job_miss, job, 0, trial->threads, job->kernel->repeats);
        trial->samples[i].baseline = threaded_nvrtc_rate(trial);
    }
}

static void make_headers_known(struct job *job)
{
    double made = daemon_stat(job->daemon, "pch", "made");
    job_miss(job);
    if (made < 0 || daemon_stat(job->daemon, "pch", "made") > made)
        return;
    job_miss(job);
    daemon_await(job->daemon, "pch", "made", made + 1, PCH_PATIENCE_SECONDS);
}

/* The first compile makes NVRTC's precompiled header, and the second shows that it is used. */
static bool warm_nvrtc_pch(const struct job *job)
{
    if (!nvrtc_is_at_least(12, 8))
        return false;
    job_compiles(job);
    return job_compiles(job);
}

void measure_known_headers(struct trial *trial)
{
    struct job *job = &trial->job, with_pch = *job;
    with_pch.aid = AID_PCH;
    bool has_pch = warm_nvrtc_pch(&with_pch);
    if (!has_pch && !job_compiles(job)) {
        trial->skipped = "NVRTC itself cannot compile it with this toolkit's headers";
        return;
    }
    make_headers_known(job);
    for (size_t i = 0; i < trial->rounds; i++) {
        trial->samples[i].cupj = time_median(job_miss, job, job->kernel->repeats);
        trial->samples[i].baseline = time_median(job_compile, job, job->kernel->repeats);
        if (has_pch)
            trial->samples[i].pch = time_median(job_compile, &with_pch, job->kernel->repeats);
    }
}

void measure_known_threads(struct trial *trial)
{
    make_headers_known(&trial->job);
    measure_threads(trial);
}
