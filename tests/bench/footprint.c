/* Rows about what the programs themselves cost: to start, and to keep. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/bench/rows.h"
#include "tests/bench/system.h"
#include "tests/bench/timing.h"

#define RUNS 40
#define IDLE_BUDGET 20e6
#define BULKY_BUILDS 64 /* twice what the row's cache holds */

static void run(void *arguments)
{
    process_run(arguments);
}

static void write_source(const struct kernel *kernel)
{
    char *source = kernel_source(kernel, "", "1");
    FILE *file = fopen(kernel->name, "we");
    require(file && fputs(source, file) >= 0 && fclose(file) == 0, kernel->name);
    free(source);
}

void measure_command(struct trial *trial)
{
    const struct daemon *daemon = trial->job.daemon;
    char *client = sibling_path("../bin/cupj-client"), *empty = sibling_path("empty-program");
    const char *source = trial->job.kernel->name;
    const char *build[] = {client,   "--socket", daemon->socket, "build",
                           "--arch", ARCH,       source,         NULL};
    const char *nothing[] = {empty, NULL};

    write_source(trial->job.kernel);
    run(build);
    for (size_t i = 0; i < trial->rounds; i++) {
        double hits = daemon_stat(daemon, "cache", "memory");
        trial->samples[i].cupj = time_median(run, build, RUNS);
        trial->samples[i].baseline = time_median(run, nothing, RUNS);
        if (daemon_stat(daemon, "cache", "memory") != hits + RUNS)
            fail("not every run of cupj-client was a hit");
    }
    free(client);
    free(empty);
}

void measure_idle_memory(struct trial *trial)
{
    for (size_t i = 0; i < trial->rounds; i++) {
        job_miss(&trial->job);
        trial->samples[i].cupj = daemon_memory(trial->job.daemon, "VmRSS");
        trial->samples[i].baseline = IDLE_BUDGET;
    }
    if (trial->samples[0].cupj == 0)
        trial->skipped = "the system does not report resident memory";
}

void measure_full_memory(struct trial *trial)
{
    const struct daemon *daemon = trial->job.daemon;
    double limit = daemon_stat(daemon, "memory", "limit");
    for (size_t i = 0; i < trial->rounds; i++) {
        time_rate(job_miss, &trial->job, 0, trial->threads, BULKY_BUILDS / trial->threads + 1);
        if (daemon_stat(daemon, "memory", "entries") >= BULKY_BUILDS)
            fail("the cache did not overflow");
        if (daemon_stat(daemon, "memory", "bytes") > limit)
            fail("the cache holds more than its limit");
        /* Some sandboxes keep no high-water mark. */
        double peak = daemon_memory(daemon, "VmHWM");
        trial->samples[i].cupj = peak ? peak : daemon_memory(daemon, "VmRSS");
        trial->samples[i].baseline = IDLE_BUDGET + limit;
    }
    if (trial->samples[0].cupj == 0)
        trial->skipped = "the system does not report resident memory";
}
