#include "daemon/nvrtc/pch_use.h"

#include <string.h>

#include "daemon/base/descriptor.h"
#include "daemon/nvrtc/options.h"

enum {
    PATIENCE_MS = 250
};

/* The maker's job is encoded on the loop. */
#define LARGEST_JOB (16 * MIB)

static struct pch_store *store_of(const struct headstart *headstart)
{
    return &headstart->service->pch;
}

/* The job that precompiles the first `size` bytes of the preamble. */
static struct job *maker_job(const struct headstart *headstart, size_t size)
{
    const struct job *compile = headstart->job;
    struct job *job = job_new(compile->arena, compile->kind, compile->part_count);
    struct part *parts = memcpy(job->parts, compile->parts, compile->part_count * sizeof *parts);
    *job = *compile;
    job->kind = kind_of(compile)->pch_job;
    job->flags &= ~(unsigned)JOB_MAY_RELOCATE;
    job->names = (struct strings){0};
    job->parts = parts;
    struct bytes folder = job_folder(compile);
    parts[0] = (struct part){
        .name = arena_printf(job->arena, "%.*s" PCH_SOURCE_NAME, (int)folder.size, folder.data),
        .data = {headstart->preamble.text.data, size}};
    return job;
}

/* A key for each stop. The in-request headers are in it, and so need no check of their own. */
static void compute_keys(struct headstart *headstart)
{
    const struct preamble *preamble = &headstart->preamble;
    struct hasher hasher;
    hasher_init(&hasher);
    job_hash(maker_job(headstart, 0), &hasher);
    hasher_number(&hasher, headstart->server->serial);
    hasher_number(&hasher, headstart->uid);
    for (size_t i = 0, from = 0; i < preamble->stop_count; from = preamble->stops[i++]) {
        if (preamble->stops[i] > from)
            hasher_bytes(&hasher,
                         (struct bytes){preamble->text.data + from, preamble->stops[i] - from});
        headstart->keys[i] = hasher_result(&hasher);
    }
}

static void stop_preparing(struct headstart *headstart)
{
    headstart->preparing = false;
    list_remove(&headstart->waiter.link);
    timer_free(headstart->patience);
    headstart->patience = NULL;
    check_clear(&headstart->check);
    if (headstart->fd < 0) {
        pch_release(headstart->chosen);
        headstart->chosen = NULL;
    }
}

bool headstart_skip(struct headstart *headstart)
{
    if (!headstart->preparing)
        return false;
    stop_preparing(headstart);
    headstart->ready(headstart);
    return true;
}

/* NVRTC will not open the header's files again, but the result depends on them. In the same order,
 * they also get the identities that the header knows them by. */
static bool merge_files(struct headstart *headstart)
{
    const struct pch *pch = headstart->chosen;
    struct error error;
    bool merged = true;
    for (size_t i = 0; i < pch->record->count && merged; i++) {
        const struct served_path *seen = pch->record->paths[i];
        merged = served_add(headstart->record, seen->item.path, &headstart->check.stamps[i],
                            &seen->item.digest, seen->content, &error);
    }
    struct buffer moved = {0};
    check_moved_paths(&pch->entry->manifest, headstart->check.folder, &moved);
    for (size_t at = 0; at < moved.size && merged; at += strlen(moved.data + at) + 1)
        merged =
            served_add(headstart->record, moved.data + at, &(struct stamp){0}, NULL, NULL, &error);
    buffer_free(&moved);
    return merged;
}

static void on_checked(struct check *check, enum verdict verdict)
{
    struct headstart *headstart = OWNER(check, struct headstart, check);
    if (verdict == VERDICT_HOLDS && merge_files(headstart))
        headstart->fd = pch_open(headstart->chosen);
    else if (verdict == VERDICT_DIFFERS)
        pch_drop(headstart->chosen);
    headstart_skip(headstart);
}

static void on_patience(void *context)
{
    struct headstart *headstart = context;
    const struct task *maker = &headstart->chosen->task;
    if (maker->ticket.state == TICKET_PARKED || pool_is_held_up(maker))
        headstart_skip(headstart);
    else
        timer_start(headstart->patience, PATIENCE_MS);
}

/* Waiting pays if the header is nearly done, or if the compile could not start now anyway. */
static bool is_worth_waiting_for(const struct pch *pch)
{
    return pch->state == PCH_MAKING && (pch->source_ended || !pool_has_free_slot(pch->store->pool));
}

static void choose(struct waiter *waiter)
{
    struct headstart *headstart = OWNER(waiter, struct headstart, waiter);
    struct pch *best = NULL;
    for (size_t i = headstart->preamble.stop_count; i > 0 && !best; i--) {
        struct pch *pch = pch_find(store_of(headstart), &headstart->keys[i - 1]);
        best = pch && (pch->state == PCH_READY || is_worth_waiting_for(pch)) ? pch_hold(pch) : NULL;
    }
    pch_release(headstart->chosen);
    headstart->chosen = best;
    timer_stop(headstart->patience);
    if (!best) {
        headstart_skip(headstart);
    } else if (best->state == PCH_MAKING) {
        list_append(&best->waiters, &waiter->link);
        timer_start(headstart->patience, PATIENCE_MS);
    } else {
        headstart->check.manifest = &best->entry->manifest;
        check_start(&headstart->check);
    }
}

void headstart_prepare(struct headstart *headstart, const struct origin *origin)
{
    const struct job *job = headstart->job;
    struct preamble *preamble = &headstart->preamble;
    headstart->uid = origin->caller->uid;
    if (kind_of(job)->uses_pch && !headstart->server->report.off[FEATURE_PCH][0] &&
        store_of(headstart)->limit && job_size(job) <= LARGEST_JOB) {
        *preamble = preamble_of(job->parts[0].data, job->arena);
        preamble->stop_count +=
            !preamble->stop_count && options_have_pre_include(&job->options, job->arena);
    }
    if (!preamble->stop_count) {
        headstart->ready(headstart);
        return;
    }
    compute_keys(headstart);
    headstart->preparing = true;
    headstart->check = (struct check){.origin = origin,
                                      .known = headstart->service->stamps,
                                      .folder = job_unkeyed_folder(job),
                                      .done = on_checked};
    headstart->patience = timer_new(on_patience, headstart);
    headstart->waiter.wake = choose;
    list_init(&headstart->waiter.link);
    choose(&headstart->waiter);
}

/* At first sight only an idle worker makes it; at the second it takes its turn. */
static void offer(struct headstart *headstart)
{
    struct pch_store *store = store_of(headstart);
    const struct digest *key = &headstart->keys[headstart->preamble.stop_count - 1];
    struct pch *pch = pch_find(store, key);
    bool first_sight = !pch;
    if (first_sight)
        pch = pch_add(store, key, headstart->uid);
    if (pch->state != PCH_SEEN || (first_sight && !pool_has_free_slot(store->pool)))
        return;
    struct job *job = maker_job(headstart, headstart->preamble.text.size);
    arena_hold(job->arena);
    headstart->making = pch_hold(pch);
    pch_make(pch, job, headstart->server, headstart->record);
}

void headstart_launched(struct headstart *headstart)
{
    if (headstart->preamble.stop_count && headstart->fd < 0 && !headstart->making)
        offer(headstart);
}

/* It may have given up, and be in the making again beside another compile. */
static struct pch *own_maker(const struct headstart *headstart)
{
    struct pch *pch = headstart->making;
    return pch && pch->source == headstart->record ? pch : NULL;
}

void headstart_fed(struct headstart *headstart)
{
    if (own_maker(headstart))
        pch_feed(headstart->making, false);
}

void headstart_landed(struct headstart *headstart, const struct outcome *outcome)
{
    bool read_much = outcome && outcome->flags & OUTCOME_READ_MUCH;
    if (outcome && outcome->flags & OUTCOME_USED_PCH) {
        store_of(headstart)->uses++;
        /* The header covered only the start of the preamble, and the rest is worth one too. */
        if (read_much)
            offer(headstart);
    }
    if (own_maker(headstart) && outcome && outcome->code == CODE_OK && !read_much)
        pch_give_up(headstart->making, PCH_USELESS);
    else if (own_maker(headstart))
        pch_feed(headstart->making, true);
}

bool headstart_revoke(struct headstart *headstart)
{
    if (headstart->fd < 0)
        return false;
    pch_drop(headstart->chosen);
    descriptor_close(&headstart->fd);
    headstart->preamble.stop_count = 0;
    return true;
}

void headstart_clear(struct headstart *headstart)
{
    if (headstart->preparing)
        stop_preparing(headstart);
    headstart_landed(headstart, NULL);
    descriptor_close(&headstart->fd);
    pch_release(headstart->chosen);
    pch_release(headstart->making);
    headstart->chosen = headstart->making = NULL;
}
