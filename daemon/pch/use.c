#include "daemon/pch/use.h"

#include <string.h>

#include "daemon/base/descriptor.h"

enum {
    PATIENCE_MS = 250,
    MOST_MISFIRES = 2 /* beyond its uses */
};

/* A larger one is not worth sending to a second worker. */
#define LARGEST_JOB (16 * MIB)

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
    struct task *task = use->task;
    if (verdict == VERDICT_HOLDS && merge_files(use)) {
        task->fd = pch_open(use->chosen);
        task->job = cut_user_job(&use->cut, task->job, use->chosen->entry->outcome.log);
        use->merged_bytes = task->served->bytes;
    } else if (verdict == VERDICT_DIFFERS) {
        if (check->changed)
            use->why = arena_printf(task->job->arena, "the header %s has changed", check->changed);
        if (use->chosen->family)
            pch_family_forget(use->chosen->family);
        pch_drop(use->chosen);
    }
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
    return pch->state == PCH_MAKING && (pch_is_fully_fed(pch) || tasks_free_slots(tasks) <= 0);
}

static void choose(struct deferred *deferred)
{
    struct pch_use *use = OWNER(deferred, struct pch_use, next);
    struct pch *best = NULL;
    for (size_t stop = use->choice.preamble.stop_count; stop > 0 && !best; stop--) {
        struct pch_fit fit = pch_choice_find(&use->choice, stop - 1);
        if (fit.pch &&
            (fit.pch->state == PCH_READY || is_worth_waiting_for(fit.pch, use->task->tasks))) {
            best = pch_hold(fit.pch);
            use->cut = fit.cut;
        }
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

/* NULL if nothing is. */
static const char *what_is_off(const struct pch_use *use)
{
    const char *off = use->task->server->report.off[FEATURE_PCH];
    if (*off)
        return arena_text(use->task->job->arena, bytes_of(off));
    if (!use->store->limit)
        return "cupjd's --pch-size is 0";
    return job_size(use->task->job) > LARGEST_JOB
               ? "the source and its in-request headers are over 16 MiB"
               : NULL;
}

void pch_use_prepare(struct pch_use *use, const struct origin *origin)
{
    const struct job *job = use->task->job;
    if (kind_of(job)->uses_pch && !(use->why = what_is_off(use)))
        pch_choice_init(&use->choice, use->store, job, &origin->caller->tenant,
                        use->task->server->serial);
    if (!use->choice.preamble.stop_count) {
        defer(&use->next, say_ready);
        return;
    }
    use->check = (struct check){.origin = origin,
                                .known = use->stamps,
                                .folder = job_unkeyed_folder(job),
                                .done = on_checked};
    use->patience = timer_new(on_patience, use);
    choose(&use->next);
}

/* How many of the preamble's stops the header in use covers. */
static size_t stops_covered(const struct pch_use *use)
{
    return use->task->fd < 0 ? 0 : (size_t)(use->cut.stop - use->choice.preamble.stops) + 1;
}

/* On a machine with two cores, a maker would slow the compile beside it. */
static void offer(struct pch_use *use)
{
    if (use->offered || !use->choice.preamble.stop_count || !use->store->limit)
        return;
    use->offered = true;
    const char *why = NULL;
    struct pch_fit fit = pch_choice_offer(&use->choice, stops_covered(use),
                                          tasks_free_slots(use->task->tasks) >= 2, &why);
    use->why = use->why ? use->why : why;
    if (fit.pch)
        pch_make(use->making = pch_hold(fit.pch), &fit.cut, use->task);
}

void pch_use_queued(struct pch_use *use)
{
    if (tasks_free_slots(use->task->tasks) < 0)
        pch_stop_gamble(use->store);
    if (use->task->fd < 0)
        offer(use);
}

/* A header in use may cover only the start of the preamble, and the rest be worth one too. */
void pch_use_fed(struct pch_use *use)
{
    if (use->task->served->bytes - use->merged_bytes >= MUCH_HEADER_BYTES)
        offer(use);
    if (pch_is_made_beside(use->making, use->task))
        pch_feed(use->making, false);
}

static void count_use(struct pch_use *use, const struct outcome *outcome)
{
    static const char misfired[] =
        "with it, the log or the code might have differed: mend any warnings, put the #include "
        "lines above all code, do not use __BASE_FILE__, and with debug information or LTO pass no "
        "lambda to a template";
    struct pch *pch = use->chosen;
    if (outcome->flags & OUTCOME_USED_PCH) {
        pch_count_use(pch);
    } else if (outcome->code != CODE_OK) {
        use->why = "the compile failed, and so was made again without it";
    } else {
        use->why = misfired;
        if (++pch->misfires > pch->uses + MOST_MISFIRES)
            pch_give_up(pch, misfired);
    }
}

static const char *explain(const struct pch_use *use, const struct outcome *outcome)
{
    const struct preamble *preamble = &use->choice.preamble;
    if (use->why)
        return use->why;
    if (preamble->obstacle)
        return arena_printf(use->task->job->arena,
                            "line %zu has %s: put the #include lines above it",
                            preamble->obstacle_line, preamble->obstacle);
    /* NVRTC reads a header again to quote it in a warning. */
    return outcome->flags & OUTCOME_USED_PCH
               ? NULL
               : "the large headers are not included in the source's first 64 KiB";
}

const char *pch_use_finished(struct pch_use *use, const struct outcome *outcome)
{
    bool read_much = outcome->flags & OUTCOME_READ_MUCH;
    if (use->task->fd >= 0)
        count_use(use, outcome);
    if (read_much && outcome->flags & OUTCOME_USED_PCH)
        offer(use);
    if (outcome->code != CODE_OK) {
        if (use->making && use->making->is_outdated && use->making->family)
            pch_family_forget(use->making->family);
    } else if (pch_is_made_beside(use->making, use->task)) {
        if (read_much)
            pch_compiled_beside(use->making);
        else
            pch_stop_maker(use->making, PCH_USELESS);
    }
    return read_much ? explain(use, outcome) : NULL;
}

bool pch_use_revoke(struct pch_use *use)
{
    if (use->task->fd < 0)
        return false;
    pch_drop(use->chosen);
    descriptor_close(&use->task->fd);
    use->offered = true;
    use->why = "the worker died, and so the compile was made again without it";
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
