#include "daemon/pch/use.h"

#include <string.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/strings.h"
#include "util/lexer.h"

struct pch_fit {
    struct pch *pch; /* the store's; or NULL */
    struct cut cut;
};

/* This much of a source's code is searched for the names of its macros. */
#define SEARCHED_BYTES (64 * KIB)
/* A larger one is not worth sending to a second worker. */
#define LARGEST_JOB (16 * MIB)

enum {
    DEBTS_PER_SIGHT = 3, /* for so many unused headers, a new one has to be seen once more */
    PATIENCE_MS = 250,
    MOST_MISFIRES = 2 /* beyond its uses */
};

/* The in-request headers are in each key, and so need no check of their own. */
static void name_families(struct pch_use *use)
{
    const struct preamble *preamble = &use->preamble;
    struct hasher hasher;
    hasher_init(&hasher);
    job_hash(cut_maker_job(&(struct cut){preamble, &(struct stop){0}, {false}}, use->task->job),
             &hasher);
    hasher_number(&hasher, use->task->server->serial);
    tenant_hash(&use->tenant, &hasher);
    for (size_t stop = 0, i = 0; stop < preamble->stop_count; stop++) {
        for (; i < preamble->stops[stop].piece_count; i++)
            if (!piece_is_macro(&preamble->pieces[i]))
                hasher_digest(&hasher, &preamble->pieces[i].digest);
        use->families[stop] = hasher_result(&hasher);
    }
}

static bool is_needed(const void *pch, const char *name)
{
    return pch_needs(pch, name);
}

static struct cut cut_for(const struct pch_use *use, size_t stop, const struct pch *pch)
{
    return cut_at(&use->preamble, &use->preamble.stops[stop], is_needed, pch);
}

/* The header that is furthest along, of those that fit at this stop. */
static struct pch_fit find_fit(const struct pch_use *use, size_t stop)
{
    static const int ranks[] = {
        [PCH_SEEN] = 0, [PCH_USELESS] = 1, [PCH_MAKING] = 2, [PCH_READY] = 3};
    struct pch_fit best = {0};
    struct pch_family *family = pch_family_find(use->store, &use->families[stop]);
    if (!family)
        return best;
    LIST_EACH (pch, struct pch, in_family, &family->members) {
        if (pch->is_outdated || (best.pch && ranks[pch->state] <= ranks[best.pch->state]))
            continue;
        struct cut cut = cut_for(use, stop, pch);
        struct digest key = cut_key(&cut);
        if (digest_equal(&key, &pch->key))
            best = (struct pch_fit){pch, cut};
    }
    return best;
}

static bool is_as_at_first(const struct pch_family *family, const struct piece *piece)
{
    return name_set_has(buffer_bytes(&family->first), piece->text);
}

/* Name sets of the words on either side of a stop. */
struct mentions {
    struct buffer before; /* in the pieces that are no macros, and so stay */
    struct buffer beyond; /* in the macros' values, and in the source after the stop */
};

static struct mentions mentions_at(const struct pch_use *use, const struct stop *stop)
{
    struct mentions mentions = {0};
    for (size_t i = 0; i < stop->piece_count; i++) {
        const struct piece *piece = &use->preamble.pieces[i];
        struct bytes text = piece->text;
        for (struct bytes word; (word = next_word(&text)).size;)
            if (!piece_is_macro(piece))
                name_set_add(&mentions.before, word);
            else if (!bytes_equal(word, bytes_of(piece->names.items[0])))
                name_set_add(&mentions.beyond, word);
    }
    struct bytes rest = bytes_after(use->task->job->parts[0].data, stop->offset);
    rest.size = rest.size < SEARCHED_BYTES ? rest.size : SEARCHED_BYTES;
    name_set_add_words(&mentions.beyond, rest);
    name_set_sort(&mentions.before);
    name_set_sort(&mentions.beyond);
    return mentions;
}

/* A guess, which the maker checks. A header that is ready knows best. Without one, a macro that the
 * source has no use for is meant for the headers, such as NDEBUG, until it is seen to vary. */
static bool should_stay(const struct pch_family *family, const struct mentions *mentions,
                        const struct piece *piece, const char *name)
{
    if (pch_family_pins(family, name) ||
        name_set_has(buffer_bytes(&mentions->before), bytes_of(name)))
        return true;
    LIST_EACH (pch, struct pch, in_family, &family->members)
        if (pch->state == PCH_READY)
            return pch_has_looked_up(pch, name);
    return is_as_at_first(family, piece) &&
           (family->is_wary || !name_set_has(buffer_bytes(&mentions->beyond), bytes_of(name)));
}

static struct pch_fit add(const struct pch_use *use, size_t stop)
{
    struct pch *pch = pch_add(use->store, &use->families[stop], &use->tenant);
    struct pch_family *family = pch->family;
    const struct piece *pieces = use->preamble.pieces,
                       *end = pieces + use->preamble.stops[stop].piece_count;
    if (!family->first.size) {
        for (const struct piece *piece = pieces; piece < end; piece++)
            if (piece_is_macro(piece))
                name_set_add(&family->first, piece->text);
        name_set_sort(&family->first);
    }
    struct mentions mentions = mentions_at(use, &use->preamble.stops[stop]);
    for (const struct piece *piece = pieces; piece < end; piece++)
        for (size_t i = 0; piece_is_macro(piece) && i < piece->names.count; i++)
            if (should_stay(family, &mentions, piece, piece->names.items[i]))
                name_set_add(&pch->kept, bytes_of(piece->names.items[i]));
    name_set_sort(&pch->kept);
    buffer_free(&mentions.before);
    buffer_free(&mentions.beyond);
    struct cut cut = cut_for(use, stop, pch);
    pch->key = cut_key(&cut);
    return (struct pch_fit){pch, cut};
}

/* A macro that stays, and whose value the family did not begin with; or NULL. */
static const char *varying_macro(const struct pch_fit *fit)
{
    for (size_t i = 0; i < fit->cut.stop->piece_count; i++) {
        const struct piece *piece = &fit->cut.preamble->pieces[i];
        if (!piece_is_macro(piece) || is_as_at_first(fit->pch->family, piece))
            continue;
        for (size_t n = 0; n < piece->names.count; n++)
            if (pch_needs(fit->pch, piece->names.items[n]))
                return piece->names.items[n];
    }
    return NULL;
}

/* The line of the first declarations that tie it to the source's name; or 0. */
static size_t naming_line(const struct cut *cut)
{
    for (size_t i = 0; i < cut->stop->piece_count; i++)
        if (cut->preamble->pieces[i].names_source)
            return cut->preamble->pieces[i].line;
    return 0;
}

static unsigned sights_needed(const struct pch_use *use)
{
    return 1 + pch_count_debts(use->store, use->tenant.uid) / DEBTS_PER_SIGHT;
}

/* NULL if the headers up to there are too small to matter. */
static const char *explain_choice(const struct pch_use *use, const struct pch_fit *fit)
{
    struct arena *arena = use->task->job->arena;
    const struct pch *pch = fit->pch;
    const char *macro = varying_macro(fit);
    if (pch->state == PCH_USELESS)
        return pch->flaw ? arena_text(arena, bytes_of(pch->flaw)) : NULL;
    if (pch->state != PCH_SEEN)
        return "one for these headers was still being made";
    if (macro)
        return arena_printf(
            arena,
            "the headers, or the lines above them, use the macro %s, so each value needs "
            "its own; if they should not, rename it, or define it after the #include lines",
            macro);
    if (pch->times_seen && sights_needed(use) > 2)
        return "many have lately been made and not used, so these headers have to come more often "
               "first; give more sources the same lines up to the last #include";
    if (naming_line(&fit->cut))
        return arena_printf(
            arena,
            "these headers are new, and the code from line %zu on may record the source's name and "
            "line, so only sources with the same of both share one: put the #include lines above "
            "it",
            naming_line(&fit->cut));
    return "these headers are new; sources share one if they have the same options and the same "
           "lines up to the last #include, apart from macros like TILE=8 that the headers do not "
           "use";
}

/* Counts a sight of each header that the compile could use, from the longest down to one that is
 * there already. */
static void note_sights(struct pch_use *use, size_t first)
{
    for (size_t stop = use->preamble.stop_count; stop-- > first;) {
        struct pch_fit fit = find_fit(use, stop);
        if (!fit.pch)
            fit = add(use, stop);
        if (!use->why && stop + 1 == use->preamble.stop_count)
            use->why = explain_choice(use, &fit);
        fit.pch->times_seen++;
        if (fit.pch->state == PCH_SEEN)
            fit.pch->used_at = loop_now();
        else if (fit.pch->state != PCH_USELESS)
            return;
    }
}

/* The longest that has been seen so often, unless a longer one is there already. */
static struct pch_fit longest_seen(const struct pch_use *use, size_t first, unsigned times_seen)
{
    for (size_t stop = use->preamble.stop_count; stop-- > first;) {
        struct pch_fit fit = find_fit(use, stop);
        if (!fit.pch || fit.pch->state == PCH_USELESS)
            continue;
        if (fit.pch->state != PCH_SEEN)
            break;
        if (fit.pch->times_seen >= times_seen)
            return fit;
    }
    return (struct pch_fit){0};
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

static void on_checked(struct check *check, enum check_result result)
{
    struct pch_use *use = OWNER(check, struct pch_use, check);
    struct task *task = use->task;
    if (result == CHECK_HOLDS && merge_files(use)) {
        task->fd = pch_open(use->chosen);
        task->job = cut_user_job(&use->cut, task->job, use->chosen->entry->outcome.log);
        use->merged_bytes = task->served->bytes;
    } else if (result == CHECK_DIFFERS) {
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
    return pch->state == PCH_MAKING && (pch->maker->source_ended || tasks_free_slots(tasks) <= 0);
}

static void choose(struct deferred *deferred)
{
    struct pch_use *use = OWNER(deferred, struct pch_use, next);
    struct pch *best = NULL;
    for (size_t stop = use->preamble.stop_count; stop > 0 && !best; stop--) {
        struct pch_fit fit = find_fit(use, stop - 1);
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
        use->preamble = preamble_of(job);
    if (!use->preamble.stop_count) {
        defer(&use->next, say_ready);
        return;
    }
    use->tenant = origin->client->tenant;
    name_families(use);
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
    return use->task->fd < 0 ? 0 : (size_t)(use->cut.stop - use->preamble.stops) + 1;
}

/* Notes the headers that the compile could have used, and has one made if that is worth it. */
static void offer(struct pch_use *use)
{
    if (use->offered || !use->preamble.stop_count || !use->store->limit)
        return;
    use->offered = true;
    size_t first = stops_covered(use);
    note_sights(use, first);
    unsigned times_seen = sights_needed(use);
    struct pch_fit fit = longest_seen(use, first, times_seen > 2 ? times_seen : 2);
    /* On a machine with two cores, a maker would slow the compile beside it. */
    if (!fit.pch && times_seen == 1 && tasks_free_slots(use->task->tasks) >= 2)
        fit = longest_seen(use, first, 1);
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
    const struct preamble *preamble = &use->preamble;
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
            use->making->maker->source_compiled = true;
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
