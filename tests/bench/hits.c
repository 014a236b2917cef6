/* Rows about a small kernel that the daemon has in memory. */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "tests/bench/echo.h"
#include "tests/bench/nvidia_cache.h"
#include "tests/bench/rows.h"
#include "tests/bench/system.h"
#include "tests/bench/timing.h"
#include "tests/bench/wire.h"

enum {
    CALLS = 4000,
    CALLS_PER_CLIENT = 1500,
    LOAD_PATIENCE_SECONDS = 30
};

static struct hit prepare(struct trial *trial)
{
    trial->job.novelty = NOTHING_NEW;
    return hit_prepare(&trial->job);
}

static struct echo_sizes sizes_of(const struct hit *hit)
{
    struct buffer request = wire_capture(hit->request);
    struct echo_sizes sizes = {.request = request.size};
    daemon_expect(hit->client, hit->request, "memory", &sizes.reply);
    buffer_free(&request);
    return sizes;
}

void measure_hit_echo(struct trial *trial)
{
    struct hit hit = prepare(trial);
    struct echo_sizes sizes = sizes_of(&hit);
    pid_t server = echo_start_blocking(sizes);
    struct echo_client echo = echo_connect(sizes);
    for (size_t i = 0; i < trial->rounds; i++) {
        trial->samples[i].cupj = time_median(hit_fetch, &hit, CALLS);
        trial->samples[i].baseline = time_median(echo_call, &echo, CALLS);
    }
    process_stop(server);
    close(echo.fd);
    cupj_request_free(hit.request);
}

void measure_hit_nvrtc(struct trial *trial)
{
    struct hit hit = prepare(trial);
    struct job *job = &trial->job;
    for (size_t i = 0; i < trial->rounds; i++) {
        trial->samples[i].cupj = time_median(hit_fetch, &hit, CALLS);
        trial->samples[i].baseline = time_median(job_compile, job, job->kernel->repeats);
    }
    cupj_request_free(hit.request);
}

void measure_hit_nvidia(struct trial *trial)
{
    struct hit hit = prepare(trial);
    for (size_t i = 0; i < trial->rounds && !trial->skipped; i++) {
        trial->samples[i].cupj = time_median(hit_fetch, &hit, CALLS);
        trial->skipped = nvidia_cache_time_hit(&trial->samples[i].baseline);
    }
    cupj_request_free(hit.request);
}

void measure_hit_rate(struct trial *trial)
{
    struct hit hit = prepare(trial), hits[MOST_THREADS];
    struct echo_client echoes[MOST_THREADS];
    struct echo_sizes sizes = sizes_of(&hit);
    pid_t server = echo_start_libuv(sizes);
    size_t clients = trial->threads;
    for (size_t i = 0; i < clients; i++) {
        hits[i] = (struct hit){cupj_client_new(trial->job.daemon->socket), hit.request};
        echoes[i] = echo_connect(sizes);
    }
    for (size_t i = 0; i < trial->rounds; i++) {
        struct sample *sample = &trial->samples[i];
        sample->cupj = time_rate(hit_fetch, hits, sizeof *hits, clients, CALLS_PER_CLIENT);
        sample->baseline = time_rate(echo_call, echoes, sizeof *echoes, clients, CALLS_PER_CLIENT);
    }
    process_stop(server);
    for (size_t i = 0; i < clients; i++) {
        cupj_client_free(hits[i].client);
        close(echoes[i].fd);
    }
    cupj_request_free(hit.request);
}

/* Two clients for each worker, so that a job always waits. */
struct load {
    struct job job;
    size_t workers;
    atomic_bool ending;
};

static void load_one_client(void *context)
{
    struct load *load = context;
    while (!load->ending)
        job_miss(&load->job);
}

static void *load_main(void *context)
{
    const struct load *load = context;
    size_t clients = 2 * load->workers < MOST_THREADS ? 2 * load->workers : MOST_THREADS;
    time_rate(load_one_client, context, 0, clients, 1);
    return NULL;
}

static double tail_under_load(const struct daemon *daemon, struct hit *hit)
{
    double workers = daemon_stat(daemon, "workers", "slots");
    struct load load = {{.daemon = daemon, .kernel = &kernel_fp16}, .workers = (size_t)workers};
    pthread_t thread;
    errno = pthread_create(&thread, NULL, load_main, &load);
    require(errno == 0, "pthread_create");
    if (!daemon_await(daemon, "workers", "busy", workers, LOAD_PATIENCE_SECONDS))
        fail("cannot keep all %g workers busy", workers);
    double seconds = time_quantile(hit_fetch, hit, CALLS, 0.99);
    load.ending = true;
    pthread_join(thread, NULL);
    return seconds;
}

void measure_hit_tail(struct trial *trial)
{
    struct hit hit = prepare(trial);
    hit.client = cupj_client_new(trial->job.daemon->socket); /* apart from the load's */
    for (size_t i = 0; i < trial->rounds; i++) {
        trial->samples[i].baseline = time_quantile(hit_fetch, &hit, CALLS, 0.99);
        trial->samples[i].cupj = tail_under_load(trial->job.daemon, &hit);
    }
    cupj_client_free(hit.client);
    cupj_request_free(hit.request);
}
