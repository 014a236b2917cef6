/* Rows whose headers lie in a folder of the client's, so that the daemon must ask for them. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/bench/rows.h"
#include "tests/bench/system.h"
#include "tests/bench/timing.h"
#include "tests/bench/wire.h"

#define CALLS 100
/* The library does not trust the stamp of a file that has just changed. */
#define AGE_SECONDS 0.2

static const char *own_headers(const struct daemon *daemon)
{
    static char *copy;
    if (!copy) {
        copy = scratch_path("include");
        process_run((const char *[]){"cp", "-RL", daemon->headers, copy, NULL});
        time_sleep(AGE_SECONDS);
    }
    return copy;
}

static struct hit prepare(struct trial *trial)
{
    trial->job.headers = own_headers(trial->job.daemon);
    trial->job.novelty = NOTHING_NEW;
    return hit_prepare(&trial->job);
}

static void stat_all(void *context)
{
    const struct buffer *paths = context;
    struct stat status;
    for (size_t at = 0; at < paths->size; at += strlen(paths->data + at) + 1)
        stat(paths->data + at, &status);
}

void measure_own_stat(struct trial *trial)
{
    struct hit hit = prepare(trial);
    struct buffer paths = wire_stamped_paths(trial->job.daemon->socket, hit.request);
    for (size_t i = 0; i < trial->rounds; i++) {
        trial->samples[i].cupj = time_median(hit_fetch, &hit, CALLS);
        trial->samples[i].baseline = time_median(stat_all, &paths, CALLS);
    }
    buffer_free(&paths);
    cupj_request_free(hit.request);
}

void measure_own_nvrtc(struct trial *trial)
{
    struct hit hit = prepare(trial);
    for (size_t i = 0; i < trial->rounds; i++) {
        trial->samples[i].cupj = time_median(hit_fetch, &hit, CALLS);
        trial->samples[i].baseline = time_median(job_compile, &trial->job, 1);
    }
    cupj_request_free(hit.request);
}

void measure_own_miss(struct trial *trial)
{
    trial->job.headers = own_headers(trial->job.daemon);
    for (size_t i = 0; i < trial->rounds; i++) {
        daemon_clear(trial->job.daemon);
        trial->samples[i].cupj = time_median(job_miss, &trial->job, 1);
        daemon_clear(trial->job.daemon);
        trial->samples[i].baseline = time_median(job_compile, &trial->job, 1);
    }
}
