#include "daemon/nvrtc/pch_choice.h"

#include "daemon/job/name_set.h"
#include "daemon/nvrtc/lexer.h"

/* This much of a source is searched for the names of its macros. */
#define SEARCHED_BYTES (256 * KIB)

enum {
    DEBTS_PER_SIGHT = 3 /* for so many unused headers, a new one has to be seen once more */
};

/* The in-request headers are in each key, and so need no check of their own. */
void pch_choice_init(struct pch_choice *choice, struct pch_store *store, const struct job *job,
                     uid_t uid, uint64_t server)
{
    *choice = (struct pch_choice){store, job, uid, .preamble = preamble_of(job)};
    const struct preamble *preamble = &choice->preamble;
    if (!preamble->stop_count)
        return;
    struct hasher hasher;
    hasher_init(&hasher);
    job_hash(cut_maker_job(&(struct cut){preamble, &(struct stop){0}, {false}}, job), &hasher);
    hasher_number(&hasher, server);
    hasher_number(&hasher, uid);
    for (size_t stop = 0, i = 0; stop < preamble->stop_count; stop++) {
        for (; i < preamble->stops[stop].piece_count; i++)
            if (!piece_is_macro(&preamble->pieces[i]))
                hasher_digest(&hasher, &preamble->pieces[i].digest);
        choice->families[stop] = hasher_result(&hasher);
    }
}

static bool is_needed(const void *pch, const char *name)
{
    return pch_needs(pch, name);
}

static struct cut cut_for(const struct pch_choice *choice, size_t stop, const struct pch *pch)
{
    return cut_at(&choice->preamble, &choice->preamble.stops[stop], is_needed, pch);
}

struct pch_fit pch_choice_find(const struct pch_choice *choice, size_t stop)
{
    static const int ranks[] = {
        [PCH_SEEN] = 0, [PCH_USELESS] = 1, [PCH_MAKING] = 2, [PCH_READY] = 3};
    struct pch_fit best = {0};
    struct pch_family *family = pch_family_find(choice->store, &choice->families[stop]);
    if (!family)
        return best;
    LIST_EACH (pch, struct pch, in_family, &family->members) {
        if (best.pch && ranks[pch->state] <= ranks[best.pch->state])
            continue;
        struct cut cut = cut_for(choice, stop, pch);
        struct digest key = cut_key(&cut);
        if (digest_equal(&key, &pch->key))
            best = (struct pch_fit){pch, cut};
    }
    return best;
}

/* Whether a piece that is no macro, and so stays, mentions the name. */
static bool is_used_before(const struct preamble *preamble, size_t stop, const char *name)
{
    for (size_t i = 0; i < preamble->stops[stop].piece_count; i++)
        if (!piece_is_macro(&preamble->pieces[i]) &&
            word_is_in(bytes_of(name), preamble->pieces[i].text))
            return true;
    return false;
}

static bool is_used_beyond(const struct piece *piece, const struct job *job, const char *name)
{
    struct bytes source = job->parts[0].data;
    source.size = source.size < SEARCHED_BYTES ? source.size : SEARCHED_BYTES;
    if (piece->kind != PIECE_OPTION)
        source = bytes_after(source, (size_t)(piece->text.data - source.data) + piece->text.size);
    return word_is_in(bytes_of(name), source);
}

static bool is_as_at_first(const struct pch_family *family, const struct piece *piece)
{
    return name_set_has(buffer_bytes(&family->first), piece->text);
}

/* A guess, which the maker checks. A macro that the source itself has no use for is meant for the
 * headers, such as NDEBUG; it is left in place until it is seen to vary. */
static bool should_stay(const struct pch_choice *choice, size_t stop,
                        const struct pch_family *family, const struct piece *piece,
                        const char *name)
{
    return pch_family_pins(family, name) || is_used_before(&choice->preamble, stop, name) ||
           (is_as_at_first(family, piece) && !is_used_beyond(piece, choice->job, name));
}

static struct pch_fit add(const struct pch_choice *choice, size_t stop)
{
    struct pch *pch = pch_add(choice->store, &choice->families[stop], choice->uid);
    struct pch_family *family = pch->family;
    const struct piece *pieces = choice->preamble.pieces,
                       *end = pieces + choice->preamble.stops[stop].piece_count;
    if (family->member_count == 1) {
        for (const struct piece *piece = pieces; piece < end; piece++)
            if (piece_is_macro(piece))
                name_set_add(&family->first, piece->text);
        name_set_sort(&family->first);
    }
    for (const struct piece *piece = pieces; piece < end; piece++)
        for (size_t i = 0; piece_is_macro(piece) && i < piece->names.count; i++)
            if (should_stay(choice, stop, family, piece, piece->names.items[i]))
                name_set_add(&pch->kept, bytes_of(piece->names.items[i]));
    name_set_sort(&pch->kept);
    struct cut cut = cut_for(choice, stop, pch);
    pch->key = cut_key(&cut);
    return (struct pch_fit){pch, cut};
}

/* A macro that stays, and whose value the family did not begin with; or NULL. */
static const char *varying_macro(const struct pch_fit *fit)
{
    for (size_t i = 0; i < fit->cut.stop->piece_count; i++) {
        const struct piece *piece = &fit->cut.preamble->pieces[i];
        if (piece_is_macro(piece) && !fit->cut.moved[i] && !is_as_at_first(fit->pch->family, piece))
            return piece->names.items[0];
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

static const char *explain(const struct pch_fit *fit, unsigned sights, struct arena *arena)
{
    const char *macro = varying_macro(fit);
    if (fit->pch->flaw)
        return arena_text(arena, bytes_of(fit->pch->flaw));
    if (fit->pch->state != PCH_SEEN)
        return "one for these headers was still being made";
    if (macro)
        return arena_printf(arena,
                            "the headers use the macro %s, so each value needs its own; if they "
                            "should not, rename it, or define it after the #include lines",
                            macro);
    if (fit->pch->sights && sights > 2)
        return "many have lately been made and not used, so these headers have to come more often "
               "first; give more sources the same lines up to the last #include";
    if (naming_line(&fit->cut))
        return arena_printf(
            arena,
            "these headers are new, and the code from line %zu on may record the source's name, so "
            "only sources of that name share one: put the #include lines above it",
            naming_line(&fit->cut));
    return "these headers are new; sources share one if their options, and their lines up to the "
           "last #include, differ only in macros";
}

struct pch_fit pch_choice_offer(const struct pch_choice *choice, size_t first, bool has_room,
                                const char **why)
{
    unsigned sights = 1 + pch_count_debts(choice->store, choice->uid) / DEBTS_PER_SIGHT;
    bool may_gamble = sights == 1 && has_room;
    struct pch_fit gamble = {0}, shared = {0};
    for (size_t stop = choice->preamble.stop_count; stop-- > first;) {
        struct pch_fit fit = pch_choice_find(choice, stop);
        if (!fit.pch)
            fit = add(choice, stop);
        bool is_longest = stop + 1 == choice->preamble.stop_count;
        if (is_longest)
            *why = explain(&fit, sights, choice->job->arena);
        fit.pch->sights++;
        if (fit.pch->state == PCH_MAKING || fit.pch->state == PCH_READY)
            break;
        if (fit.pch->state != PCH_SEEN)
            continue;
        fit.pch->used_at = loop_now();
        if (fit.pch->sights > 1 && fit.pch->sights >= sights) {
            shared = fit;
            break;
        }
        if (may_gamble && !gamble.pch && pch_hold(fit.pch))
            gamble = fit;
    }
    /* Adding the shorter ones may have pushed it out. */
    struct pch_fit best = shared.pch || !gamble.pch || !gamble.pch->family ? shared : gamble;
    pch_release(gamble.pch);
    return best;
}
