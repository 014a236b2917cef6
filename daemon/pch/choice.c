#include "daemon/pch/choice.h"

#include "daemon/job/lexer.h"
#include "daemon/job/name_set.h"

/* This much of a source's code is searched for the names of its macros. */
#define SEARCHED_BYTES (64 * KIB)

enum {
    DEBTS_PER_SIGHT = 3 /* for so many unused headers, a new one has to be seen once more */
};

/* The in-request headers are in each key, and so need no check of their own. */
void pch_choice_init(struct pch_choice *choice, struct pch_store *store, const struct job *job,
                     const struct tenant *tenant, uint64_t server)
{
    *choice = (struct pch_choice){store, job, *tenant, .preamble = preamble_of(job)};
    const struct preamble *preamble = &choice->preamble;
    if (!preamble->stop_count)
        return;
    struct hasher hasher;
    hasher_init(&hasher);
    job_hash(cut_maker_job(&(struct cut){preamble, &(struct stop){0}, {false}}, job), &hasher);
    hasher_number(&hasher, server);
    tenant_hash(tenant, &hasher);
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
        if (pch->is_outdated || (best.pch && ranks[pch->state] <= ranks[best.pch->state]))
            continue;
        struct cut cut = cut_for(choice, stop, pch);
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

static struct mentions mentions_at(const struct pch_choice *choice, const struct stop *stop)
{
    struct mentions mentions = {0};
    for (size_t i = 0; i < stop->piece_count; i++) {
        const struct piece *piece = &choice->preamble.pieces[i];
        struct bytes text = piece->text;
        for (struct bytes word; (word = next_word(&text)).size;)
            if (!piece_is_macro(piece))
                name_set_add(&mentions.before, word);
            else if (!bytes_equal(word, bytes_of(piece->names.items[0])))
                name_set_add(&mentions.beyond, word);
    }
    struct bytes rest = bytes_after(choice->job->parts[0].data, stop->offset);
    rest.size = rest.size < SEARCHED_BYTES ? rest.size : SEARCHED_BYTES;
    words_add(&mentions.beyond, rest);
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

static struct pch_fit add(const struct pch_choice *choice, size_t stop)
{
    struct pch *pch = pch_add(choice->store, &choice->families[stop], &choice->tenant);
    struct pch_family *family = pch->family;
    const struct piece *pieces = choice->preamble.pieces,
                       *end = pieces + choice->preamble.stops[stop].piece_count;
    if (!family->first.size) {
        for (const struct piece *piece = pieces; piece < end; piece++)
            if (piece_is_macro(piece))
                name_set_add(&family->first, piece->text);
        name_set_sort(&family->first);
    }
    struct mentions mentions = mentions_at(choice, &choice->preamble.stops[stop]);
    for (const struct piece *piece = pieces; piece < end; piece++)
        for (size_t i = 0; piece_is_macro(piece) && i < piece->names.count; i++)
            if (should_stay(family, &mentions, piece, piece->names.items[i]))
                name_set_add(&pch->kept, bytes_of(piece->names.items[i]));
    name_set_sort(&pch->kept);
    buffer_free(&mentions.before);
    buffer_free(&mentions.beyond);
    struct cut cut = cut_for(choice, stop, pch);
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

static unsigned sights_needed(const struct pch_choice *choice)
{
    return 1 + pch_count_debts(choice->store, choice->tenant.uid) / DEBTS_PER_SIGHT;
}

/* NULL if the headers up to there are too small to matter. */
static const char *explain(const struct pch_choice *choice, const struct pch_fit *fit)
{
    struct arena *arena = choice->job->arena;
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
    if (pch->sights && sights_needed(choice) > 2)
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
static void note_sights(const struct pch_choice *choice, size_t first, const char **why)
{
    for (size_t stop = choice->preamble.stop_count; stop-- > first;) {
        struct pch_fit fit = pch_choice_find(choice, stop);
        if (!fit.pch)
            fit = add(choice, stop);
        if (stop + 1 == choice->preamble.stop_count)
            *why = explain(choice, &fit);
        fit.pch->sights++;
        if (fit.pch->state == PCH_SEEN)
            fit.pch->used_at = loop_now();
        else if (fit.pch->state != PCH_USELESS)
            return;
    }
}

/* The longest that has been seen so often, unless a longer one is there already. */
static struct pch_fit longest_seen(const struct pch_choice *choice, size_t first, unsigned sights)
{
    for (size_t stop = choice->preamble.stop_count; stop-- > first;) {
        struct pch_fit fit = pch_choice_find(choice, stop);
        if (!fit.pch || fit.pch->state == PCH_USELESS)
            continue;
        if (fit.pch->state != PCH_SEEN)
            break;
        if (fit.pch->sights >= sights)
            return fit;
    }
    return (struct pch_fit){0};
}

struct pch_fit pch_choice_offer(const struct pch_choice *choice, size_t first, bool has_room,
                                const char **why)
{
    note_sights(choice, first, why);
    unsigned sights = sights_needed(choice);
    struct pch_fit shared = longest_seen(choice, first, sights > 2 ? sights : 2);
    return shared.pch || sights > 1 || !has_room ? shared : longest_seen(choice, first, 1);
}
