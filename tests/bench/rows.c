#include "tests/bench/rows.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/bench/daemon.h"
#include "tests/bench/system.h"

/* Rows in which every build is of a kernel never seen before. */

/* A daemon may find that some headers are not worth precompiling. */
#define PCH_PATIENCE_SECONDS 5

static void measure_miss(struct trial *trial)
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

static void measure_threads(struct trial *trial)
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

static void measure_known_headers(struct trial *trial)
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

static void measure_known_threads(struct trial *trial)
{
    make_headers_known(&trial->job);
    measure_threads(trial);
}

/* Rows about what the programs themselves cost: to start, and to keep. */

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

static void measure_command(struct trial *trial)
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

static void measure_idle_memory(struct trial *trial)
{
    for (size_t i = 0; i < trial->rounds; i++) {
        job_miss(&trial->job);
        trial->samples[i].cupj = daemon_memory(trial->job.daemon, "VmRSS");
        trial->samples[i].baseline = IDLE_BUDGET;
    }
    if (trial->samples[0].cupj == 0)
        trial->skipped = "the system does not report resident memory";
}

static void measure_full_memory(struct trial *trial)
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

/* Rows about a small kernel that the daemon has in memory. */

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

static void measure_hit_echo(struct trial *trial)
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

static void measure_hit_nvrtc(struct trial *trial)
{
    struct hit hit = prepare(trial);
    struct job *job = &trial->job;
    for (size_t i = 0; i < trial->rounds; i++) {
        trial->samples[i].cupj = time_median(hit_fetch, &hit, CALLS);
        trial->samples[i].baseline = time_median(job_compile, job, job->kernel->repeats);
    }
    cupj_request_free(hit.request);
}

static void measure_hit_nvidia(struct trial *trial)
{
    struct hit hit = prepare(trial);
    for (size_t i = 0; i < trial->rounds && !trial->skipped; i++) {
        trial->samples[i].cupj = time_median(hit_fetch, &hit, CALLS);
        trial->skipped = nvidia_cache_time_hit(&trial->samples[i].baseline);
    }
    cupj_request_free(hit.request);
}

static void measure_hit_rate(struct trial *trial)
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

static void measure_hit_tail(struct trial *trial)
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

/* Rows whose headers lie in a folder of the client's, so that the daemon must ask for them. */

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

static struct hit prepare_own_folder(struct trial *trial)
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

static void measure_own_stat(struct trial *trial)
{
    struct hit hit = prepare_own_folder(trial);
    struct buffer paths = wire_stamped_paths(trial->job.daemon->socket, hit.request);
    for (size_t i = 0; i < trial->rounds; i++) {
        trial->samples[i].cupj = time_median(hit_fetch, &hit, CALLS);
        trial->samples[i].baseline = time_median(stat_all, &paths, CALLS);
    }
    buffer_free(&paths);
    cupj_request_free(hit.request);
}

static void measure_own_nvrtc(struct trial *trial)
{
    struct hit hit = prepare_own_folder(trial);
    for (size_t i = 0; i < trial->rounds; i++) {
        trial->samples[i].cupj = time_median(hit_fetch, &hit, CALLS);
        trial->samples[i].baseline = time_median(job_compile, &trial->job, 1);
    }
    cupj_request_free(hit.request);
}

static void measure_own_miss(struct trial *trial)
{
    trial->job.headers = own_headers(trial->job.daemon);
    for (size_t i = 0; i < trial->rounds; i++) {
        daemon_clear(trial->job.daemon);
        trial->samples[i].cupj = time_median(job_miss, &trial->job, 1);
        daemon_clear(trial->job.daemon);
        trial->samples[i].baseline = time_median(job_compile, &trial->job, 1);
    }
}

/* Rows in which an empty daemon builds a series of new kernels, one at a time. A figure is the mean
 * time of one, so it includes the first, which has no precompiled header. */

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

static void measure_option_sweep(struct trial *trial)
{
    measure_series(trial, NEW_OPTION, SWEEP_LENGTH, SWEEP_BASELINE_LENGTH);
}

static void measure_define_sweep(struct trial *trial)
{
    measure_series(trial, NEW_DEFINE, SWEEP_LENGTH, SWEEP_BASELINE_LENGTH);
}

static void measure_code_sweep(struct trial *trial)
{
    FILE *header = fopen(WARNING_HEADER, "we");
    require(header && fputs("inline __device__ void warns() { int unused; }\n", header) >= 0 &&
                fclose(header) == 0,
            WARNING_HEADER);
    measure_series(trial, NEW_CODE, SWEEP_LENGTH, SWEEP_BASELINE_LENGTH);
}

static void measure_unshared(struct trial *trial)
{
    measure_series(trial, NEW_OPENING, UNSHARED_LENGTH, UNSHARED_LENGTH);
}

#define NO_PCH "--pch-size=0"
#define IN_PROCESS "NVRTC in the process"

const struct row rows[] = {
    /* clang-format off */
    {"miss-small", "Miss, small kernel", IN_PROCESS,
     {.cost = 1.1}, UNIT_SECONDS, measure_miss, &kernel_small, NO_PCH},
    {"miss-fp16", "Miss, fp16", IN_PROCESS,
     {.cost = 1.1}, UNIT_SECONDS, measure_miss, &kernel_fp16, NO_PCH},
    {"miss-cub", "Miss, CUB", IN_PROCESS,
     {.cost = 1.1}, UNIT_SECONDS, measure_miss, &kernel_cub, NO_PCH},
    {"threads-fp16", "Misses from all threads, fp16", IN_PROCESS,
     {.speed = 7}, UNIT_PER_SECOND, measure_threads, &kernel_fp16, NO_PCH},
    {"threads-cub", "Misses from all threads, CUB", IN_PROCESS,
     {.speed = 7}, UNIT_PER_SECOND, measure_threads, &kernel_cub, NO_PCH},

    {"hit-echo", "Hit, small kernel", "a bare socket echo",
     {.cost = 3}, UNIT_SECONDS, measure_hit_echo, &kernel_small, NULL},
    {"hit-nvrtc", "Hit, small kernel", IN_PROCESS,
     {.speed = 0}, UNIT_SECONDS, measure_hit_nvrtc, &kernel_small, NULL},
    {"hit-nvidia", "Hit, small kernel", "a hit in NVIDIA's cache",
     {.speed = 100}, UNIT_SECONDS, measure_hit_nvidia, &kernel_small, NULL},
    {"hit-rate", "Hits from a client on each thread", "a libuv echo server",
     {.speed = 0.5, .least = 100e3}, UNIT_PER_SECOND, measure_hit_rate, &kernel_small, NULL},
    {"hit-tail", "Hit, p99, while every worker compiles", "the same when idle",
     {.most = 1e-3}, UNIT_SECONDS, measure_hit_tail, &kernel_small, NULL},

    {"own-stat", "Hit, CUB in the client's folder", "a bare stat of its paths",
     {.cost = 1.5}, UNIT_SECONDS, measure_own_stat, &kernel_cub, NULL},
    {"own-nvrtc", "Hit, CUB in the client's folder", IN_PROCESS,
     {.speed = 300}, UNIT_SECONDS, measure_own_nvrtc, &kernel_cub, NULL},
    {"own-miss", "First miss, CUB in the client's folder", IN_PROCESS,
     {.cost = 1.1}, UNIT_SECONDS, measure_own_miss, &kernel_cub, NULL},

    {"known-fp16", "New kernel, known headers, fp16", IN_PROCESS,
     {.speed = 1.7}, UNIT_SECONDS, measure_known_headers, &kernel_fp16, NULL},
    {"known-cub", "New kernel, known headers, CUB", IN_PROCESS,
     {.speed = 5}, UNIT_SECONDS, measure_known_headers, &kernel_cub, NULL},
    {"known-thrust", "New kernel, known headers, Thrust", IN_PROCESS,
     {.speed = 0}, UNIT_SECONDS, measure_known_headers, &kernel_thrust, NULL},
    {"known-groups", "New kernel, known headers, cooperative groups", IN_PROCESS,
     {.speed = 0}, UNIT_SECONDS, measure_known_headers, &kernel_groups, NULL},
    {"known-curand", "New kernel, known headers, cuRAND", IN_PROCESS,
     {.speed = 0}, UNIT_SECONDS, measure_known_headers, &kernel_curand, NULL},
    {"known-threads", "New kernels from all threads, known headers, CUB", IN_PROCESS,
     {.speed = 30}, UNIT_PER_SECOND, measure_known_threads, &kernel_cub, NULL},

    {"sweep-option", "40 values of a -D, CUB", IN_PROCESS,
     {.speed = 4}, UNIT_SECONDS, measure_option_sweep, &kernel_cub, NULL},
    {"sweep-define", "40 values of a leading #define, CUB", IN_PROCESS,
     {.speed = 4}, UNIT_SECONDS, measure_define_sweep, &kernel_cub, NULL},
    {"sweep-typedef", "40 kernels after a shared typedef, CUB", IN_PROCESS,
     {.speed = 4}, UNIT_SECONDS, measure_code_sweep, &kernel_cub_typedef, NULL},
    {"sweep-warning", "40 kernels with a header that warns, CUB", IN_PROCESS,
     {.speed = 4}, UNIT_SECONDS, measure_code_sweep, &kernel_cub_warning, NULL},
    {"unshared", "5 kernels that share nothing, CUB", IN_PROCESS,
     {.speed = 0.9}, UNIT_SECONDS, measure_unshared, &kernel_cub, NULL},

    {"command", "cupj-client build, a hit, the whole process", "an empty program",
     {.excess = 3e-3}, UNIT_SECONDS, measure_command, &kernel_small, NULL},
    {"memory-idle", "Resident memory of the idle daemon", "its budget",
     {.cost = 1}, UNIT_BYTES, measure_idle_memory, &kernel_small, NULL},
    {"memory-full", "Its peak while the cache overflows", "that budget and the cache's",
     {.cost = 1}, UNIT_BYTES, measure_full_memory, &kernel_bulky, "--memory-size=8M"},
    /* clang-format on */
};

const size_t row_count = COUNT(rows);
