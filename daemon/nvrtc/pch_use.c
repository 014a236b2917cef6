#include "daemon/nvrtc/pch_use.h"

#include <string.h>

#include "daemon/base/descriptor.h"
#include "daemon/nvrtc/options.h"

enum {
    PATIENCE_MS = 250
};

/* A larger one is not worth sending to a second worker. */
#define LARGEST_JOB (16 * MIB)

/* The job that precompiles the first `size` bytes of the preamble. */
static struct job *maker_job(const struct pch_use *use, size_t size)
{
    const struct job *compile = use->task->job;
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
        .data = {use->preamble.text.data, size}};
    return job;
}

/* A key for each stop. The in-request headers are in it, and so need no check of their own. */
static void compute_keys(struct pch_use *use)
{
    const struct preamble *preamble = &use->preamble;
    struct hasher hasher;
    hasher_init(&hasher);
    job_hash(maker_job(use, 0), &hasher);
    hasher_number(&hasher, use->task->server->serial);
    hasher_number(&hasher, use->uid);
    for (size_t i = 0, from = 0; i < preamble->stop_count; from = preamble->stops[i++]) {
        if (preamble->stops[i] > from)
            hasher_bytes(&hasher,
                         (struct bytes){preamble->text.data + from, preamble->stops[i] - from});
        use->keys[i] = hasher_result(&hasher);
    }
}

static void say_ready(struct deferred *deferred)
{
    struct pch_use *use = OWNER(deferred, struct pch_use, next);
    use->ready(use);
}

void pch_use_skip(struct pch_use *use)
{
    if (!use->patience)
        return;
    timer_free(use->patience);
    use->patience = NULL;
    check_clear(&use->check);
    defer(&use->next, say_ready);
    if (use->task->fd < 0) {
        pch_release(use->chosen);
        use->chosen = NULL;
    }
}

uint64_t pch_use_waited_ms(const struct pch_use *use)
{
    return ask_waited_ms(&use->check.ask);
}

/* NVRTC will not open the header's files again, but the result depends on them. In the same order,
 * they also get the identities that the header knows them by. */
static bool merge_files(struct pch_use *use)
{
    const struct pch *pch = use->chosen;
    struct error error;
    bool merged = true;
    for (size_t i = 0; i < pch->served->count && merged; i++) {
        const struct served_path *seen = pch->served->paths[i];
        merged = served_add(use->task->served, seen->item.path, &use->check.stamps[i],
                            &seen->item.digest, seen->content, &error);
    }
    struct buffer moved = {0};
    check_moved_paths(&pch->entry->manifest, use->check.folder, &moved);
    for (size_t at = 0; at < moved.size && merged; at += strlen(moved.data + at) + 1)
        merged =
            served_add(use->task->served, moved.data + at, &(struct stamp){0}, NULL, NULL, &error);
    buffer_free(&moved);
    return merged;
}

static void on_checked(struct check *check, enum verdict verdict)
{
    struct pch_use *use = OWNER(check, struct pch_use, check);
    if (verdict == VERDICT_HOLDS && merge_files(use))
        use->task->fd = pch_open(use->chosen);
    else if (verdict == VERDICT_DIFFERS)
        pch_drop(use->chosen);
    pch_use_skip(use);
}

static void on_patience(void *context)
{
    struct pch_use *use = context;
    if (pch_is_stalled(use->chosen))
        pch_use_skip(use);
    else
        timer_start(use->patience, PATIENCE_MS);
}

/* Waiting pays if the header is nearly done, or if the compile could not start now anyway. */
static bool is_worth_waiting_for(const struct pch *pch, const struct tasks *tasks)
{
    return pch->state == PCH_MAKING && (pch_is_fully_fed(pch) || !tasks_have_free_slot(tasks));
}

static void choose(struct deferred *deferred)
{
    struct pch_use *use = OWNER(deferred, struct pch_use, next);
    struct pch *best = NULL;
    for (size_t i = use->preamble.stop_count; i > 0 && !best; i--) {
        struct pch *pch = pch_find(use->store, &use->keys[i - 1]);
        if (pch && (pch->state == PCH_READY || is_worth_waiting_for(pch, use->task->tasks)))
            best = pch_hold(pch);
    }
    pch_release(use->chosen);
    use->chosen = best;
    timer_stop(use->patience);
    if (!best) {
        pch_use_skip(use);
    } else if (best->state == PCH_MAKING) {
        defer_until(&best->settled, &use->next, choose);
        timer_start(use->patience, PATIENCE_MS);
    } else {
        use->check.manifest = &best->entry->manifest;
        check_start(&use->check);
    }
}

void pch_use_prepare(struct pch_use *use, const struct origin *origin)
{
    const struct job *job = use->task->job;
    struct preamble *preamble = &use->preamble;
    use->uid = origin->caller->uid;
    if (kind_of(job)->uses_pch && !use->task->server->report.off[FEATURE_PCH][0] &&
        use->store->limit && job_size(job) <= LARGEST_JOB) {
        *preamble = preamble_of(job->parts[0].data, job->arena);
        preamble->stop_count +=
            !preamble->stop_count && options_have_pre_include(&job->options, job->arena);
    }
    if (!preamble->stop_count) {
        defer(&use->next, say_ready);
        return;
    }
    compute_keys(use);
    use->check = (struct check){.origin = origin,
                                .known = use->stamps,
                                .folder = job_unkeyed_folder(job),
                                .done = on_checked};
    use->patience = timer_new(on_patience, use);
    choose(&use->next);
}

/* At first sight only an idle worker makes it; at the second it takes its turn. */
static void offer(struct pch_use *use)
{
    if (!use->preamble.stop_count || use->making || !use->store->limit)
        return;
    const struct digest *key = &use->keys[use->preamble.stop_count - 1];
    struct pch *pch = pch_find(use->store, key);
    bool first_sight = !pch;
    if (first_sight)
        pch = pch_add(use->store, key, use->uid);
    if (pch->state != PCH_SEEN || (first_sight && !tasks_have_free_slot(use->task->tasks)))
        return;
    use->making = pch_hold(pch);
    pch_make(pch, maker_job(use, use->preamble.text.size), use->task);
}

void pch_use_queued(struct pch_use *use)
{
    if (use->task->fd < 0)
        offer(use);
}

void pch_use_fed(struct pch_use *use)
{
    if (pch_is_made_beside(use->making, use->task))
        pch_feed(use->making, false);
}

void pch_use_finished(struct pch_use *use, const struct outcome *outcome)
{
    bool read_much = outcome->flags & OUTCOME_READ_MUCH;
    if (outcome->flags & OUTCOME_USED_PCH) {
        use->store->uses++;
        /* The header covered only the start of the preamble, and the rest is worth one too. */
        if (read_much)
            offer(use);
    }
    if (pch_is_made_beside(use->making, use->task) && outcome->code == CODE_OK && !read_much)
        pch_stop_maker(use->making, PCH_USELESS);
}

bool pch_use_revoke(struct pch_use *use)
{
    if (use->task->fd < 0)
        return false;
    pch_drop(use->chosen);
    descriptor_close(&use->task->fd);
    use->preamble.stop_count = 0;
    return true;
}

void pch_use_clear(struct pch_use *use)
{
    pch_use_skip(use);
    defer_cancel(&use->next);
    if (pch_is_made_beside(use->making, use->task))
        pch_feed(use->making, true);
    pch_release(use->chosen);
    pch_release(use->making);
    use->chosen = use->making = NULL;
}
