#include "daemon/toolkit/gpus.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"

enum {
    PROBE_AGAIN_MS = 10 * 1000, /* at boot the daemon can be up before the GPUs are */
    LONGEST_TASK_MS = 60 * 1000
};

struct hold {
    struct link link;
    struct task *task;
};

static struct task *start_task(struct gpus *gpus, enum job_kind kind, const char *device,
                               const struct task_events *events, void *owner)
{
    struct arena *arena = arena_new();
    struct job *job = job_new(arena, kind, 0);
    job->device = arena_text(arena, bytes_of(device));
    struct task *task = task_new(gpus->tasks, job, gpus->toolkits->driver.server, events, owner);
    arena_release(arena);
    if (task->timeout_ms > LONGEST_TASK_MS)
        task->timeout_ms = LONGEST_TASK_MS;
    struct tenant nobody = tenant_of_everybody((uid_t)-1);
    task_submit(task, &nobody, 0);
    return task;
}

static void hold_free(struct hold *hold)
{
    task_free(hold->task);
    list_remove(&hold->link);
    free(hold);
}

static void on_held(void *context, struct entry *entry, const struct error *error)
{
    struct hold *hold = context;
    const char *problem = entry ? entry->outcome.message : error->message;
    if (*problem)
        log_warning("%s: %s", hold->task->job->device, problem);
    hold_free(hold);
}

static void hold_context(struct gpus *gpus, const struct device *device)
{
    static const struct task_events events = {.done = on_held};
    struct hold *hold = NEW(struct hold);
    hold->task = start_task(gpus, JOB_HOLD, device->uuid, &events, hold);
    list_append(&gpus->holds, &hold->link);
}

static void take_devices(struct gpus *gpus, struct bytes devices, const char *problem)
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
        if (gpus->toolkits->config->gpu == GPU_HOLD && !device->exclusive)
            hold_context(gpus, device);
    }
    defer_announce(&gpus->toolkits->changed);
}

static void on_probed(void *context, struct entry *entry, const struct error *error)
{
    struct gpus *gpus = context;
    if (entry)
        take_devices(gpus, entry->outcome.image, entry->outcome.message);
    else
        take_devices(gpus, bytes_of(""), error->message);
    task_free(gpus->probe);
    gpus->probe = NULL;
}

static void probe(struct deferred *waiter)
{
    static const struct task_events events = {.done = on_probed};
    struct gpus *gpus = OWNER(waiter, struct gpus, waiter);
    const struct fork_server *driver = gpus->toolkits->driver.server;
    gpus->probing = true;
    if (driver->state == FORK_SERVER_LOADING)
        defer_until(&gpus->toolkits->changed, waiter, probe);
    else if (driver->state == FORK_SERVER_READY)
        gpus->probe = start_task(gpus, JOB_PROBE, "probe", &events, gpus);
    else
        take_devices(gpus, bytes_of(""), driver->report.problem);
}

void gpus_open(struct gpus *gpus, struct tasks *tasks, struct toolkits *toolkits)
{
    *gpus = (struct gpus){.tasks = tasks, .toolkits = toolkits};
    list_init(&gpus->holds);
    probe(&gpus->waiter);
}

void gpus_close(struct gpus *gpus)
{
    defer_cancel(&gpus->waiter);
    task_free(gpus->probe);
    LIST_EACH (hold, struct hold, link, &gpus->holds)
        hold_free(hold);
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
