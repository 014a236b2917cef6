#include "daemon/toolkit/gpus.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"

/* At boot the daemon can be up before the GPUs are. */
enum {
    PROBE_AGAIN_MS = 10 * 1000
};

/* A job of the daemon's own. */
struct errand {
    struct link link;
    struct gpus *gpus;
    enum job_kind kind;
    struct task task;
};

static void send_errand(struct gpus *gpus, enum job_kind kind, const char *device);

static void errand_free(struct errand *errand)
{
    pool_cancel(errand->gpus->pool, &errand->task);
    fork_server_release(errand->task.server);
    list_remove(&errand->link);
    free(errand);
}

static void probed(struct gpus *gpus, struct bytes devices, const char *problem)
{
    gpus->count = devices.size / sizeof(struct device);
    gpus->devices = memory_resize(gpus->devices, gpus->count, sizeof(struct device));
    memcpy(gpus->devices, devices.data, gpus->count * sizeof(struct device));
    snprintf(gpus->problem, sizeof gpus->problem, "%s",
             gpus->count ? ""
             : *problem  ? problem
                         : "the driver sees no GPU");
    gpus->probing = false;
    gpus->probed_at = loop_now();
    for (struct device *device = gpus->devices; device < gpus->devices + gpus->count; device++) {
        device->name[sizeof device->name - 1] = device->uuid[sizeof device->uuid - 1] = '\0';
        log_line("%s: %s, sm_%u", device->uuid, device->name, device->arch);
        if (gpus->pool->config->gpu == GPU_HOLD && !device->exclusive)
            send_errand(gpus, JOB_HOLD, device->uuid);
    }
}

static void errand_end(struct errand *errand, struct bytes output, const char *problem)
{
    struct gpus *gpus = errand->gpus;
    if (errand->kind == JOB_PROBE)
        probed(gpus, output, problem);
    else if (*problem)
        log_line("%s: %s", errand->task.device, problem);
    errand_free(errand);
    toolkits_wake(gpus->toolkits);
}

static void on_finished(struct task *task, struct delivery delivery)
{
    struct arena *arena = arena_new();
    struct outcome outcome;
    outcome_decode(&outcome, &(struct reader){delivery.outcome, false}, arena);
    errand_end(OWNER(task, struct errand, task), outcome.outputs[OUTPUT_OTHER], outcome.message);
    buffer_free(&delivery.owner);
    arena_release(arena);
}

static void on_failed(struct task *task, const struct error *error)
{
    errand_end(OWNER(task, struct errand, task), bytes_of(""), error ? error->message : "");
}

static void send_errand(struct gpus *gpus, enum job_kind kind, const char *device)
{
    struct errand *errand = NEW(struct errand);
    *errand = (struct errand){.gpus = gpus, .kind = kind};
    list_append(&gpus->errands, &errand->link);
    errand->task = (struct task){.server = fork_server_hold(gpus->toolkits->driver.server),
                                 .name = "",
                                 .device = device,
                                 .uid = (uid_t)-1,
                                 .fd = -1,
                                 .finished = on_finished,
                                 .failed = on_failed};
    struct arena *arena = arena_new();
    struct job *job = job_new(arena, kind, 0);
    job->device = device;
    errand->task.frame = job_frame(job);
    arena_release(arena);
    pool_submit(gpus->pool, &errand->task);
}

static void probe(struct waiter *waiter)
{
    struct gpus *gpus = OWNER(waiter, struct gpus, waiter);
    const struct fork_server *driver = gpus->toolkits->driver.server;
    gpus->probing = true;
    if (driver->state == FORK_SERVER_LOADING)
        toolkits_wait(gpus->toolkits, waiter);
    else if (driver->state == FORK_SERVER_READY)
        send_errand(gpus, JOB_PROBE, "probe"); /* like a device's job, it takes no compile slot */
    else
        probed(gpus, bytes_of(""), driver->report.problem);
}

void gpus_open(struct gpus *gpus, struct pool *pool, struct toolkits *toolkits)
{
    *gpus = (struct gpus){.pool = pool, .toolkits = toolkits, .waiter.wake = probe};
    list_init(&gpus->errands);
    list_init(&gpus->waiter.link);
    probe(&gpus->waiter);
}

void gpus_close(struct gpus *gpus)
{
    list_remove(&gpus->waiter.link);
    LIST_EACH (errand, struct errand, link, &gpus->errands)
        errand_free(errand);
    free(gpus->devices);
}

bool gpus_known(struct gpus *gpus)
{
    if (!gpus->probing && !gpus->count && loop_now() - gpus->probed_at > PROBE_AGAIN_MS)
        probe(&gpus->waiter);
    return !gpus->probing;
}

/* The digits of a UUID are what counts: tools write it with GPU-, with MIG- or bare. */
static bool same_uuid(const char *a, const char *b)
{
    if (strncasecmp(a, "GPU-", 4) == 0 || strncasecmp(a, "MIG-", 4) == 0)
        a += 4;
    for (b += strlen("GPU-");; a++, b++) {
        a += strspn(a, "-");
        b += strspn(b, "-");
        if (!*a || (*a | 0x20) != *b)
            return !*a && !*b;
    }
}

const struct device *gpus_find(const struct gpus *gpus, const char *uuid)
{
    for (size_t i = 0; i < gpus->count; i++)
        if (same_uuid(uuid, gpus->devices[i].uuid))
            return &gpus->devices[i];
    return NULL;
}
