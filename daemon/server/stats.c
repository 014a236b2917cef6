#include "daemon/server/stats.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/server/reply.h"
#include "daemon/server/tenants.h"

#define OTHER_KINDS "other"

/* The upper bounds; one more bucket holds the rest. */
static const uint64_t latency_bounds_us[LATENCY_BUCKETS] = {
    25, 100, 250, 1000, 5000, 25000, 100000, 250000, 1000000, 5000000, 25000000, 100000000};

static void observe(struct histogram *histogram, uint64_t latency_us)
{
    size_t bucket = 0;
    while (bucket < LATENCY_BUCKETS && latency_us > latency_bounds_us[bucket])
        bucket++;
    histogram->buckets[bucket]++;
    histogram->count++;
    histogram->sum_us += latency_us;
}

/* What the client wrote comes last or in quotes, after all that the daemon vouches for. */
static void log_build(enum code code, const struct client *client, const char *name,
                      uint64_t latency_us, const char *reason)
{
    struct buffer quoted = {0};
    for (const char *c = name; *c && quoted.size < 200; c++)
        buffer_printf(&quoted, *c == '"' || *c == '\\' ? "\\%c" : "%c", *c);
    bool failed = code != CODE_OK;
    log_at(failed ? LOG_WARNING : LOG_INFO, "%s uid=%u pid=%d ms=%.1f name=\"%s\" reason=%s",
           failed ? code_words[code] : "miss", client->tenant.uid, client->pid,
           (double)latency_us / 1000, buffer_text(&quoted), reason);
    buffer_free(&quoted);
}

void counters_add_refusal(struct counters *counters, const struct client *client,
                          const struct error *error)
{
    counters->requests++;
    counters->by_code[error->code]++;
    log_build(error->code, client, "", 0, error->message);
}

void counters_add_build(struct counters *counters, const struct build *build, uint64_t latency_us)
{
    const char *name = build->request->inputs->part.name;
    struct summary summary = build_summary(build);
    counters->requests++;
    counters->by_code[build->error.code]++;
    if (build->step_count)
        observe(&counters->by_tier[summary.tier], latency_us);

    if (build->error.code != CODE_OK) {
        log_build(build->error.code, build->origin.client, name, latency_us, build->error.message);
    } else if (summary.miss) {
        struct buffer reason = {0};
        build_reason(&summary, &reason);
        if (summary.no_pch)
            buffer_printf(&reason, "; no precompiled header: %s", summary.no_pch);
        log_build(CODE_OK, build->origin.client, name, latency_us, buffer_text(&reason));
        buffer_free(&reason);
    }
}

static void add_changed_probe(struct buffer *reason, const char *probe)
{
    buffer_add_text(reason, "changed: ");
    for (const char *at = probe; *at && at - probe < 500; at++) {
        bool is_name = *at == NAME_PLACEHOLDER && at[1];
        buffer_add_char(reason, is_name ? '*' : *at);
        at += is_name;
    }
}

static struct kind_counters *counters_of_kind(struct counters *counters, const char *name,
                                              uid_t uid)
{
    size_t own = 0;
    struct kind_counters *kind = counters->kinds;
    for (; kind < counters->kinds + counters->kind_count; kind++) {
        if (strcmp(kind->name, name) == 0)
            return kind;
        own += kind->first_user == uid;
    }
    if ((own >= MOST_KINDS_OF_A_USER || counters->kind_count >= MOST_KINDS) &&
        strcmp(name, OTHER_KINDS) != 0)
        return counters_of_kind(counters, OTHER_KINDS, uid);
    counters->kind_count++;
    kind->first_user = uid;
    snprintf(kind->name, sizeof kind->name, "%s", name);
    return kind;
}

void counters_init(struct counters *counters)
{
    counters->started_at = loop_now();
    for (const char *const *kind = listed_kinds; *kind; kind++)
        counters_of_kind(counters, *kind, (uid_t)-1);
}

void counters_add_action(struct counters *counters, const struct step *step, const char *kind,
                         const char *name, uint64_t latency_us)
{
    struct kind_counters *counted =
        counters_of_kind(counters, kind, step->origin->client->tenant.uid);
    counted->by_tier[step->tier]++;
    if (step->tier != TIER_MISS)
        return;
    bool kept = !step->error && !(step->outcome->flags & OUTCOME_VOLATILE);
    counted->not_kept += !kept;
    struct buffer reason = {0};
    buffer_printf(&reason, "%s, ", kind);
    if (!kept)
        buffer_printf(&reason, "not kept: %.500s",
                      step->error ? step->error->message : step->outcome->message);
    else if (step->changed)
        add_changed_probe(&reason, step->changed);
    else
        buffer_add_text(&reason, "new");
    log_build(CODE_OK, step->origin->client, name, latency_us, buffer_text(&reason));
    buffer_free(&reason);
}

enum {
    MOST_FIGURES = 48
};

struct figure {
    const char *group, *key; /* in JSON; no group is the top level */
    const char *metric;      /* after cupj_; a counter if it ends in _total */
    uint64_t value;
    const char *help;
    const char *state; /* JSON has this in place of the value, if it is not NULL */
};

static void write_json(struct writer *writer, const struct figure *figures, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *group = figures[i].group;
        if (group && (i == 0 || figures[i - 1].group != group))
            writer_open(writer, group, '{');
        if (figures[i].state)
            writer_text(writer, figures[i].key, figures[i].state);
        else
            writer_number(writer, figures[i].key, figures[i].value);
        if (group && (i + 1 == count || figures[i + 1].group != group))
            writer_close(writer, '}');
    }
}

static void write_own(struct writer *writer, const struct service *service,
                      const struct tenant *tenant)
{
    size_t entries, bytes;
    struct tenant owner = service_owner(service, tenant);
    memory_cache_usage(&service->memory, &owner, &entries, &bytes);
    writer_open(writer, "user", '{');
    writer_number(writer, "uid", tenant->uid);
    writer_text(writer, "tenant", tenant_words[tenant->kind]);
    writer_number(writer, "entries", entries);
    writer_number(writer, "bytes", bytes);
    writer_close(writer, '}');

    writer_open(writer, "jobs", '[');
    LIST_EACH (task, struct task, link, &service->tasks.all) {
        if ((!task->worker && task->state != TASK_DECODING) || !tenant_equal(&task->tenant, tenant))
            continue;
        writer_open(writer, NULL, '{');
        writer_text(writer, "name", task->job->parts[0].name);
        writer_fraction(writer, "seconds", loop_now() - task->started_at);
        writer_close(writer, '}');
    }
    writer_close(writer, ']');
}

/* A path tells what a user works on, so the others' are for the daemon's owner alone. */
static void write_uploads(struct writer *writer, const struct uploads *uploads,
                          const struct client *client)
{
    static const char *const states[] = {"loading", "ready", "refused"};
    bool sees_all = !list_empty(&uploads->list) && is_owner(client);
    writer_open(writer, "brought", '[');
    LIST_EACH (upload, struct upload, link, &uploads->list) {
        if (!tenant_equal(&upload->tenant, &client->tenant) && !sees_all)
            continue;
        const struct report *report = &upload->toolkit->server->report;
        writer_open(writer, NULL, '{');
        writer_number(writer, "uid", upload->tenant.uid);
        writer_text(writer, "path", upload->path);
        writer_text(writer, "toolkit", upload->toolkit->name);
        writer_text(writer, "state", states[user_toolkit_state(upload->toolkit)]);
        writer_text(writer, "version", report->release);
        if (user_toolkit_state(upload->toolkit) == USER_TOOLKIT_REFUSED)
            writer_text(writer, "problem", report->problem);
        describe_features(writer, report);
        writer_number(writer, "bytes", upload->toolkit->user_files.size);
        writer_number(writer, "idle_seconds", (loop_now() - upload->used_at) / 1000);
        writer_close(writer, '}');
    }
    writer_close(writer, ']');
}

static void write_counters(struct writer *writer, const struct service *service,
                           const struct counters *counters)
{
    writer_number(writer, "failures", counters->requests - counters->by_code[CODE_OK]);
    writer_fraction(writer, "saved_ms", service->saved_us);
    writer_open(writer, "cache", '{');
    for (size_t tier = 0; tier < TIER_COUNT; tier++)
        writer_number(writer, tier_words[tier], counters->by_tier[tier].count);
    writer_close(writer, '}');

    writer_open(writer, "programs", '{');
    writer_text(writer, "state", service->config->program_results ? "ok" : "off");
    for (const struct kind_counters *kind = counters->kinds;
         kind < counters->kinds + counters->kind_count; kind++) {
        writer_open(writer, kind->name, '{');
        for (size_t tier = 0; tier < TIER_COUNT; tier++)
            writer_number(writer, tier_words[tier], kind->by_tier[tier]);
        writer_number(writer, "not_kept", kind->not_kept);
        writer_close(writer, '}');
    }
    writer_close(writer, '}');
}

static void describe(struct buffer *out, const char *metric, const char *type, const char *help)
{
    buffer_printf(out, "# HELP cupj_%s %s\n# TYPE cupj_%s %s\n", metric, help, metric, type);
}

static void add_histogram(struct buffer *out, const struct histogram *histogram, const char *tier)
{
    uint64_t below = 0;
    for (size_t i = 0; i < LATENCY_BUCKETS; i++)
        buffer_printf(out, "cupj_build_seconds_bucket{cache=\"%s\",le=\"%g\"} %" PRIu64 "\n", tier,
                      (double)latency_bounds_us[i] / 1e6, below += histogram->buckets[i]);
    buffer_printf(out, "cupj_build_seconds_bucket{cache=\"%s\",le=\"+Inf\"} %" PRIu64 "\n", tier,
                  histogram->count);
    buffer_printf(out, "cupj_build_seconds_sum{cache=\"%s\"} %.6f\n", tier,
                  (double)histogram->sum_us / 1e6);
    buffer_printf(out, "cupj_build_seconds_count{cache=\"%s\"} %" PRIu64 "\n", tier,
                  histogram->count);
}

static void add_programs(struct buffer *out, const struct counters *counters)
{
    describe(out, "program_runs_total", "counter",
             "Results that clients make, by kind and cache tier.");
    for (const struct kind_counters *kind = counters->kinds;
         kind < counters->kinds + counters->kind_count; kind++)
        for (size_t tier = 0; tier < TIER_COUNT; tier++)
            buffer_printf(out, "cupj_program_runs_total{program=\"%s\",cache=\"%s\"} %" PRIu64 "\n",
                          kind->name, tier_words[tier], kind->by_tier[tier]);
    describe(out, "program_not_kept_total", "counter", "Their misses whose result was not kept.");
    for (const struct kind_counters *kind = counters->kinds;
         kind < counters->kinds + counters->kind_count; kind++)
        buffer_printf(out, "cupj_program_not_kept_total{program=\"%s\"} %" PRIu64 "\n", kind->name,
                      kind->not_kept);
}

/* Returns their count. */
static size_t take_figures(struct figure out[MOST_FIGURES], const struct service *service,
                           const struct counters *counters)
{
    const struct tasks *tasks = &service->tasks;
    const size_t *tickets = tasks->queues[IN_SANDBOX].all.tickets;
    size_t waiting = tickets[TICKET_WAITING] + tickets[TICKET_RESUMING] +
                     tasks->queues[ON_GPU].all.tickets[TICKET_WAITING];
    size_t contexts = 0;
    for (size_t i = 0; i < service->gpus.count; i++)
        contexts += pool_holds_context(&service->pool, service->gpus.devices[i].uuid);

    static const struct database_status no_disk = {.problem = "off"};
    const struct database_status *stored = service->disk ? disk_status(service->disk) : &no_disk;
    struct fleet_status fleet =
        service->fleet ? fleet_status(service->fleet) : (struct fleet_status){.problem = "off"};

    static const char workers[] = "workers", memory[] = "memory", disk[] = "disk", pch[] = "pch",
                      remote[] = "remote", brought[] = "user_toolkits";
    /* clang-format off */
    const struct figure figures[] = {
        {NULL, "uptime_seconds", "uptime_seconds", (loop_now() - counters->started_at) / 1000,
         "Time since the daemon started.", NULL},
        {NULL, "connections", "connections", counters->connections,
         "Open connections.", NULL},
        {NULL, "requests", "requests_total", counters->requests,
         "Builds asked for.", NULL},
        {NULL, "compiles", "compiles_total", tasks->runs[RUNS_COMPILES],
         "NVRTC runs started for requests.", NULL},
        {NULL, "links", "links_total", tasks->runs[RUNS_LINKS],
         "Links started.", NULL},
        {NULL, "worker_deaths", "worker_deaths_total", tasks->deaths,
         "Workers lost during a job.", NULL},
        {NULL, "queue", "queued_jobs", waiting,
         "Jobs that wait for a worker.", NULL},
        {NULL, "gpu_contexts", "gpu_contexts", contexts,
         "CUDA contexts held.", NULL},
        {workers, "slots", "worker_slots", service->config->workers,
         "Jobs that may run at once.", NULL},
        {workers, "busy", "workers_busy", tickets[TICKET_RUNNING],
         "Workers that run a job.", NULL},
        {workers, "idle", "workers_idle", pool_spares(&service->pool),
         "Workers that wait for a job.", NULL},
        {workers, "parked", "workers_parked", tickets[TICKET_PARKED],
         "Workers that wait for a client's files.", NULL},
        {memory, "entries", "memory_entries", service->memory.by_key.count,
         "Results in memory.", NULL},
        {memory, "bytes", "memory_bytes", service->memory.bytes,
         "Size of the cache in memory.", NULL},
        {memory, "limit", "memory_limit_bytes", service->memory.limit,
         "Its bound.", NULL},
        {disk, "state", "disk_ok", !stored->problem[0],
         "Whether the cache on disk takes new results.", stored->problem[0] ? stored->problem : "ok"},
        {disk, "entries", "disk_entries", stored->entries,
         "Results on disk.", NULL},
        {disk, "bytes", "disk_bytes", stored->bytes,
         "Size of the cache on disk.", NULL},
        {disk, "limit", "disk_limit_bytes", service->config->cache_size,
         "Its bound.", NULL},
        {disk, "damaged", "disk_damaged_total", stored->damaged,
         "Damaged entries and databases that were dropped.", NULL},
        {pch, "entries", "pch_entries", service->pch.ready,
         "Precompiled headers held.", NULL},
        {pch, "bytes", "pch_bytes", service->pch.bytes,
         "Their size.", NULL},
        {pch, "limit", "pch_limit_bytes", service->pch.limit,
         "Its bound.", NULL},
        {pch, "made", "pch_made_total", service->pch.made,
         "Precompiled headers made.", NULL},
        {pch, "uses", "pch_uses_total", service->pch.uses,
         "Compiles that used one.", NULL},
        {brought, "state", "user_toolkits_on", service->config->user_toolkits,
         "Whether clients may bring their own NVRTC.", service->config->user_toolkits ? "ok" : "off"},
        {brought, "entries", "user_toolkits", uploads_count(&service->uploads),
         "Libraries that they have brought.", NULL},
        {brought, "bytes", "user_toolkits_bytes", uploads_bytes(&service->uploads),
         "Their size.", NULL},
        {brought, "limit", "user_toolkits_limit_bytes", service->config->user_toolkit_size,
         "Its bound.", NULL},
        {brought, "uploads", "user_toolkits_uploads_total", service->uploads.received,
         "Times that one was sent.", NULL},
        {brought, "refusals", "user_toolkits_refusals_total", service->uploads.refusals,
         "Times that one failed its start-up test.", NULL},
        {remote, "state", "remote_ok", !fleet.problem,
         "Whether the fleet cache is in use.", fleet.problem ? fleet.problem : "ok"},
        {remote, "uploads", "remote_uploads_total", fleet.uploads,
         "Results sent to it.", NULL},
        {remote, "rejected", "remote_rejected_total", fleet.rejected,
         "Entries whose signature was wrong.", NULL},
        {remote, "errors", "remote_errors_total", fleet.errors,
         "Commands that failed or were late.", NULL},
        {remote, "waits", "remote_waits_total", fleet.waits,
         "Times that another node had the lease.", NULL},
    };
    /* clang-format on */
    _Static_assert(COUNT(figures) <= MOST_FIGURES, "room for the figures");
    memcpy(out, figures, sizeof figures);
    return COUNT(figures);
}

/* A kind's name is all that a label has of a client's, and it needs no escape. */
struct buffer stats_prometheus(const struct service *service, const struct counters *counters)
{
    struct figure figures[MOST_FIGURES];
    size_t count = take_figures(figures, service, counters);
    struct buffer out = {0};
    for (const struct figure *figure = figures; figure < figures + count; figure++) {
        describe(&out, figure->metric, strstr(figure->metric, "_total") ? "counter" : "gauge",
                 figure->help);
        buffer_printf(&out, "cupj_%s %" PRIu64 "\n", figure->metric, figure->value);
    }
    describe(&out, "saved_seconds_total", "counter",
             "CPU time of the steps that did not have to run.");
    buffer_printf(&out, "cupj_saved_seconds_total %.6f\n", (double)service->saved_us / 1e6);
    describe(&out, "failures_total", "counter", "Builds that failed, by error code.");
    for (size_t code = CODE_OK + 1; code < CODE_COUNT; code++)
        buffer_printf(&out, "cupj_failures_total{code=\"%s\"} %" PRIu64 "\n", code_words[code],
                      counters->by_code[code]);
    describe(&out, "build_seconds", "histogram",
             "Time from a build's arrival to its result, by cache tier.");
    for (size_t tier = 0; tier < TIER_COUNT; tier++)
        add_histogram(&out, &counters->by_tier[tier], tier_words[tier]);
    add_programs(&out, counters);
    return memory_take(&out);
}

void stats_write(struct writer *writer, const struct service *service,
                 const struct counters *counters, const struct client *client)
{
    struct figure figures[MOST_FIGURES];
    write_json(writer, figures, take_figures(figures, service, counters));
    write_counters(writer, service, counters);
    write_own(writer, service, &client->tenant);
    write_uploads(writer, &service->uploads, client);
}
