#include "daemon/step/step.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/job/job.h"
#include "daemon/step/versions.h"

/* After this many flights whose results did not hold for it, a step runs alone. Otherwise many
 * clients, each with files of its own, would compile one after another. */
enum {
    MOST_SHARED_FLIGHTS = 2,
    MOST_LEASES = 3
};

static void advance(struct step *step);

static void compute_key(struct step *step)
{
    const struct kind *kind = kind_of(step->job);
    struct hasher hasher;
    hasher_init(&hasher);
    job_hash(step->job, &hasher);
    hasher_text(&hasher, versions_of_key(step->job, step->toolchain.toolkit));
    tenant_hash(&step->owner, &hasher);
    kind->identify(step->job, step->toolchain, &hasher);
    step->key = hasher_result(&hasher);
}

void step_cancel(struct step *step)
{
    if (step->fetch)
        step->fetch->done = NULL;
    step->fetch = NULL;
    check_clear(&step->check);
    flight_leave(&step->waiter);
    entries_release(&step->candidates);
}

static void release_entry(void *entry)
{
    entry_release(entry);
}

static const struct outcome *own_outcome(const struct job *job, const struct entry *entry)
{
    struct bytes made_in = entry->manifest.folder, folder = job_unkeyed_folder(job),
                 rest = entry->outcome.log;
    if (!made_in.size || bytes_equal(made_in, folder) || !bytes_contain(rest, made_in.data))
        return &entry->outcome;
    struct buffer log = {0};
    for (const char *at; (at = memmem(rest.data, rest.size, made_in.data, made_in.size));) {
        buffer_add(&log, rest.data, (size_t)(at - rest.data));
        buffer_add_bytes(&log, folder);
        rest = bytes_after(rest, (size_t)(at - rest.data) + made_in.size);
    }
    buffer_add_bytes(&log, rest);
    struct outcome *outcome = arena_zeroed(job->arena, 1, sizeof *outcome);
    *outcome = entry->outcome;
    outcome->log = (struct bytes){arena_text(job->arena, buffer_bytes(&log)), log.size};
    buffer_free(&log);
    return outcome;
}

static void succeed(struct step *step, struct entry *entry)
{
    arena_own(step->job->arena, release_entry, step->entry = entry_hold(entry));
    step->outcome = own_outcome(step->job, entry);
    if (step->tier == TIER_DISK || step->tier == TIER_REMOTE)
        service_store(step->service, entry, step->tier);
    if (step->tier != TIER_MISS) {
        /* The time is a client's word, or that of a worker which may have run a user's library. */
        const struct config *config = step->service->config;
        uint64_t most_us = config->job_timeout_ms * 1000 * config->workers;
        step->service->saved_us +=
            entry->outcome.cpu_us < most_us ? entry->outcome.cpu_us : most_us;
        service_touch(step->service, entry);
    }
    step_cancel(step);
    step->done(step);
}

static void fail(struct step *step, const struct error *error)
{
    step->error = memcpy(arena_zeroed(step->job->arena, 1, sizeof *error), error, sizeof *error);
    step->tier = TIER_MISS;
    step_cancel(step);
    step->done(step);
}

/* Whether an action's result was ruled out by its first path, which stands for the places of
 * its files. Each other run has places of its own too, so none is worth waiting for. */
static bool differs_by_places(const struct step *step)
{
    const struct entry *entry = step->candidates.items[step->tried - 1];
    return kind_of(step->job)->runs_in == IN_CLIENT &&
           entry->outcome.flags & OUTCOME_SHOWS_FOLDER && entry->manifest.count &&
           step->check.changed == entry->manifest.items[0].path;
}

static void on_checked(struct check *check, enum check_result result)
{
    struct step *step = OWNER(check, struct step, check);
    if (result == CHECK_HOLDS) {
        succeed(step, step->candidates.items[step->tried - 1]);
    } else if (result == CHECK_UNANSWERED) {
        fail(step, check->ask.failure);
    } else {
        if (check->changed && (!step->changed || check->distance < step->distance)) {
            step->changed = arena_text(step->job->arena, bytes_of(check->changed));
            step->distance = check->distance;
        }
        if (step->tier == TIER_JOINED && differs_by_places(step))
            step->flights = MOST_SHARED_FLIGHTS;
        advance(step);
    }
}

/* Takes `entries`. */
static void consider(struct step *step, struct entries entries, enum tier tier)
{
    entries_release(&step->candidates);
    step->candidates = entries;
    step->tried = 0;
    step->tier = tier;
}

static void on_flight_ended(struct waiter *waiter, const struct flight_result *result)
{
    struct step *step = OWNER(waiter, struct step, waiter);
    if (result->fleet_has_news) {
        step->leases++;
        step->searched = TIER_DISK;
    } else {
        step->flights += result->alone ? MOST_SHARED_FLIGHTS : 1;
    }
    if (result->error) {
        fail(step, result->error);
    } else if (result->own) {
        step->tier = TIER_MISS;
        if (result->no_pch)
            step->no_pch = arena_text(step->job->arena, bytes_of(result->no_pch));
        succeed(step, result->entry);
    } else {
        /* A result that read the clock was made before this step was asked for. */
        if (result->entry && !(result->entry->outcome.flags & OUTCOME_VOLATILE))
            consider(step, (struct entries){{entry_hold(result->entry)}, 1}, TIER_JOINED);
        advance(step);
    }
}

static void on_fetched(struct fetch *fetch)
{
    struct step *step = fetch->context;
    step->fetch = NULL;
    step->offered = step->searched == TIER_REMOTE ? fetch->offered : 0;
    struct entries sound = {0};
    for (size_t i = 0; i < fetch->found.count; i++)
        if (!versions_rule_out(step->job, fetch->found.items[i]))
            sound.items[sound.count++] = entry_hold(fetch->found.items[i]);
    consider(step, sound, step->searched);
    advance(step);
}

/* False if no tier is left to look in. */
static bool search_farther(struct step *step)
{
    struct fetch *fetch = NEW(struct fetch);
    *fetch = (struct fetch){
        .key = step->key, .tenant = step->owner, .done = on_fetched, .context = step};
    while (step->searched < TIER_REMOTE) {
        if (service_fetch(step->service, ++step->searched, fetch)) {
            step->fetch = fetch;
            return true;
        }
    }
    free(fetch);
    return false;
}

static void advance(struct step *step)
{
    struct service *service = step->service;
    bool cached = kind_is_cached(kind_of(step->job)) && !step->only_stores;
    if (step->tried == step->candidates.count && cached) {
        consider(step, memory_cache_get(&service->memory, &step->key, step->seen), TIER_MEMORY);
        step->seen = service->memory.serial;
    }
    if (step->tried < step->candidates.count) {
        step->check.manifest = &step->candidates.items[step->tried++]->manifest;
        check_start(&step->check);
        return;
    }
    bool shared = cached && !step->only_looks && step->flights < MOST_SHARED_FLIGHTS;
    if (shared && flight_join(service, &step->key, &step->waiter))
        return;
    if (cached && search_farther(step))
        return;
    if (step->only_looks) {
        step->tier = TIER_MISS;
        step_cancel(step);
        step->done(step);
        return;
    }
    struct flight_plan plan = {.key = step->key,
                               .owner = step->owner,
                               .job = step->job,
                               .server = step->server,
                               .shared = shared,
                               .leased = shared && step->leases < MOST_LEASES,
                               .offered = step->offered};
    flight_start(service, &plan, &step->waiter);
}

void step_start(struct step *step)
{
    const struct kind *kind = kind_of(step->job);
    const struct tenant *tenant = &step->origin->client->tenant;
    step->check = (struct check){.origin = step->origin,
                                 .known = step->service->stamps,
                                 .folder = job_unkeyed_folder(step->job),
                                 .done = on_checked};
    step->owner = kind->runs_in == IN_CLIENT ? *tenant : service_owner(step->service, tenant);
    step->waiter = (struct waiter){.origin = step->origin, .ended = on_flight_ended};
    if (kind_is_cached(kind))
        compute_key(step);
    advance(step);
}
