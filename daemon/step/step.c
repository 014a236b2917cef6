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
    struct hasher of_name = hasher;
    hasher_text(&of_name, "no tenant");
    /* Keys tell a toolkit's NVRTC from the same bytes as a client brings them. Names must not, as a
     * private daemon may export what a node's service is to serve. */
    if (step->job->kind == JOB_EXACT_COMPILE)
        hasher_text(&of_name, step->toolchain.toolkit->checksum);
    else
        kind->identify(step->job, step->toolchain, &of_name);
    step->name = hasher_result(&of_name);
    step->imported_key = imported_key(&step->name, &step->origin->client->tenant);
    tenant_hash(&step->owner, &hasher);
    kind->identify(step->job, step->toolchain, &hasher);
    step->key = hasher_result(&hasher);
}

void step_cancel(struct step *step)
{
    fetch_cancel(&step->fetch);
    ask_cancel(&step->seed);
    check_clear(&step->check);
    flight_leave(&step->waiter);
    entries_release(&step->candidates);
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
    step->entry = entry_give_to(step->job->arena, entry_hold(entry));
    step->outcome = own_outcome(step->job, entry);
    if (step->tier >= TIER_DISK && step->tier <= TIER_REMOTE)
        service_store(step->service, entry, step->tier);
    if (step->origin->client->wants_results && kind_is_cached(kind_of(step->job)) &&
        entry_is_lasting(entry))
        client_send_result(step->origin, entry);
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
        step->searched = TIER_SEED; /* so the fleet is next */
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

/* Adds to the candidates what may be used of `found`. */
static void add_sound(struct step *step, const struct entries *found)
{
    for (size_t i = 0; i < found->count; i++)
        if (entry_fits(found->items[i], step->job) &&
            !versions_rule_out(step->job, found->items[i]))
            entries_add(&step->candidates, entry_hold(found->items[i]));
}

static void on_fetched(struct fetch *fetch)
{
    struct step *step = fetch->context;
    step->fetch = NULL;
    step->offered = step->searched == TIER_REMOTE ? fetch->offered : 0;
    consider(step, (struct entries){0}, step->searched);
    add_sound(step, &fetch->found);
    advance(step);
}

static void on_seed(struct ask *ask, const struct answer *answer)
{
    struct step *step = OWNER(ask, struct step, seed);
    if (!answer) {
        fail(step, ask->failure);
        return;
    }
    for (size_t i = 0; i < answer->results.count; i++) {
        answer->results.items[i]->name = step->name;
        entry_adopt(answer->results.items[i], &step->origin->client->tenant);
    }
    consider(step, (struct entries){0}, TIER_SEED);
    add_sound(step, &answer->results);
    advance(step);
}

/* False if no tier is left to look in. */
static bool search_farther(struct step *step)
{
    const struct client *client = step->origin->client;
    bool takes_imports = step->service->config->program_results;
    struct fetch *fetch = NEW(struct fetch);
    *fetch = (struct fetch){.key = step->key,
                            .name = step->name,
                            .tenant = step->owner,
                            .has_importer = takes_imports,
                            .importer = client->tenant,
                            .done = on_fetched,
                            .context = step};
    while (step->searched < TIER_REMOTE) {
        if (++step->searched == TIER_SEED && client->has_seed && takes_imports) {
            free(fetch);
            step->seed.answered = on_seed;
            ask_for_seed(&step->seed, step->origin, &step->name);
            return true;
        }
        if (service_fetch(step->service, step->searched, fetch)) {
            step->fetch = fetch;
            return true;
        }
    }
    free(fetch);
    return false;
}

static void search_memory(struct step *step)
{
    const struct memory_cache *memory = &step->service->memory;
    consider(step, memory_cache_get(memory, &step->key, step->seen), TIER_MEMORY);
    struct entries imported = memory_cache_get(memory, &step->imported_key, step->seen);
    add_sound(step, &imported);
    entries_release(&imported);
    step->seen = memory->serial;
}

static void advance(struct step *step)
{
    struct service *service = step->service;
    bool cached = kind_is_cached(kind_of(step->job)) && !step->only_stores;
    if (step->tried == step->candidates.count && cached)
        search_memory(step);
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
                               .name = step->name,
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
