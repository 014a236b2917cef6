#include "client/preload/tools/findings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* This and a place_set in hex is one more probe, which finds those places. */
#define PLACES_PREFIX "places:"

/* These change only what a compiler prints. */
static word_list message_variables = {"LANG",        "LANGUAGE",       "LC_ALL",    "LC_CTYPE",
                                      "LC_MESSAGES", "OUTPUT_CHARSET", "COLUMNS",   "GCC_COLORS",
                                      "GCC_URLS",    "TERM_URLS",      "COLORTERM", NULL};

static int probe_of(const char *path)
{
    for (int probe = 0; probe < PROBE_COUNT; probe++)
        if (text_starts_with(path, probe_prefixes[probe]))
            return probe;
    return -1;
}

static void repeat_probe(struct findings *findings, struct stamper *stamper, enum probe probe,
                         const char *masked_name)
{
    const struct places *places = &findings->command->places;
    struct observation *observation = &findings->observation;
    findings->name.size = 0;
    places_unmask(places, bytes_of(masked_name), &findings->name);
    const char *name = buffer_text(&findings->name);
    if (findings->adds_notes)
        notes_add(findings->notes, probe, name);
    const struct note *note = findings->notes ? notes_find(findings->notes, probe, name) : NULL;
    probe_look(stamper, probe, name, stamper->contents || (note && note_needs_content(note)),
               observation);
    if (findings->notes && !(note && note_agrees(note, observation)))
        error_set(stamper->error, CODE_UNAVAILABLE,
                  probe == PROBE_WRITTEN ? "it writes %s" : "%s changed during the compile", name);
    if (probe == PROBE_LINK || probe == PROBE_REAL) {
        findings->masked.size = 0;
        places_mask_path(places, buffer_text(&observation->content), &findings->masked);
        /* gcc spells a system header by its real path if that is shorter. */
        if (probe == PROBE_REAL && observation->is_made)
            buffer_add_char(&findings->masked,
                            observation->content.size < strlen(name) ? '<' : '>');
        struct buffer plain = observation->content;
        observation->content = findings->masked;
        findings->masked = plain;
        probe_restamp(observation);
    }
}

struct stamp findings_probe(void *context, struct stamper *stamper, const char *path)
{
    struct findings *findings = context;
    struct observation *observation = &findings->observation;
    struct buffer *contents = stamper->contents;
    int probe = probe_of(path);
    stamper->tells_folders = false;
    if (probe >= 0) {
        repeat_probe(findings, stamper, probe, path + strlen(probe_prefixes[probe]));
    } else {
        /* A later release may have probes that this one does not know. */
        observation->is_made = text_starts_with(path, PLACES_PREFIX);
        observation->stamp = (struct stamp){.kind = STAMP_TOO_LARGE};
        observation->content.size = 0;
        if (observation->is_made)
            places_spell(&findings->command->places,
                         (place_set)strtoul(path + strlen(PLACES_PREFIX), NULL, 16),
                         &observation->content);
        probe_restamp(observation);
    }
    stamper->contents = contents;
    if (contents && observation->stamp.kind == STAMP_FILE)
        buffer_add_bytes(contents, buffer_bytes(&observation->content));
    if (findings->name.failed || findings->masked.failed || observation->content.failed)
        error_no_memory(stamper->error);
    return observation->stamp;
}

/* Searching the inputs. */

struct guarded_header {
    uint64_t checksum; /* half of it will do */
    const struct note *note;
};

/* It stays when the times that only the code records are dropped. */
static void note_compared_time(struct notes *notes, const char *path)
{
    struct note *note = notes_add(notes, PROBE_TIMES, path);
    if (note)
        note->is_included = true;
}

static int by_checksum(const void *a, const void *b)
{
    const struct guarded_header *first = a, *second = b;
    return (first->checksum > second->checksum) - (first->checksum < second->checksum);
}

/* For #pragma once, gcc takes two copies of a header for one file if their times are equal too. */
static void note_times_of_copies(struct notes *notes, struct guarded_header *headers, size_t count)
{
    if (count)
        qsort(headers, count, sizeof *headers, by_checksum);
    for (size_t i = 1; i < count; i++) {
        const struct note *first = headers[i - 1].note, *second = headers[i].note;
        if (headers[i - 1].checksum == headers[i].checksum &&
            first->stamp.inode != second->stamp.inode) {
            note_compared_time(notes, first->name);
            note_compared_time(notes, second->name);
        }
    }
}

/* `#pragma GCC dependency "file"` makes no call if the preprocessor has read that file already. A
 * macro may put the pragma together, so either half of it counts. */
static bool may_compare_times(struct bytes text)
{
    static const char word[] = "dependency";
    const char *end = text.data + text.size;
    for (const char *at = text.data; (at = memmem(at, (size_t)(end - at), word, strlen(word)));
         at++) {
        const char *before = at, *after = at + strlen(word);
        if (at > text.data && (isalnum((uint8_t)at[-1]) || at[-1] == '_'))
            continue;
        while (before > text.data && isblank((uint8_t)before[-1]))
            before--;
        while (after < end && (isblank((uint8_t)*after) || *after == '\\'))
            after++;
        if ((before - text.data >= 3 && text_starts_with(before - 3, "GCC")) ||
            (after < end && (*after == '"' || *after == '<') && bytes_contain(text, "_Pragma")))
            return true;
    }
    return false;
}

static bool is_file(const struct note *note)
{
    return note && note->probe == PROBE_FILE && note->stamp.kind == STAMP_FILE;
}

void findings_search_ahead(struct findings *findings)
{
    const struct command *command = findings->command;
    struct notes *notes = findings->notes;
    struct error error = {0};
    struct stamper stamper = stamper_new(&error);
    for (size_t i = 0; i < notes->count; i++) {
        struct note *note = notes_at(notes, i);
        if (!note || note->is_searched || (note->probe != PROBE_VARIABLE && !is_file(note)))
            continue;
        note->is_searched = true;
        probe_look(&stamper, note->probe, note->name, true, &findings->observation);
        struct bytes content = buffer_bytes(&findings->observation.content);
        findings->named |= places_in_text(&command->places, content);
        if (!command_may_include(command) || !is_file(note))
            continue;
        findings->compares_times |= may_compare_times(content);
        if (bytes_contain(content, "pragma") && bytes_contain(content, "once"))
            buffer_add(&findings->guarded, &(struct guarded_header){checksum_of(content).low, note},
                       sizeof(struct guarded_header));
    }
    if (error.code != CODE_OK || findings->guarded.failed)
        notes_refuse(notes, "%s", error.code != CODE_OK ? error.message : "out of memory");
}

place_set findings_search(struct findings *findings)
{
    struct notes *notes = findings->notes;
    findings_search_ahead(findings);
    bool compares_times = findings->compares_times || notes->compares_times ||
                          may_compare_times(buffer_bytes(&findings->command->key));
    for (size_t i = 0; compares_times && i < notes->count; i++)
        if (is_file(notes_at(notes, i)))
            note_compared_time(notes, notes_at(notes, i)->name);
    note_times_of_copies(notes, (void *)findings->guarded.data,
                         findings->guarded.size / sizeof(struct guarded_header));
    return findings->named;
}

/* Listing the probes. */

struct listing {
    struct findings *findings;
    struct stamper stamper;
    bool has_printed;
    place_set ties;
    place_set searched; /* the folders in which the preprocessor has looked for a header */
    struct buffer probes;
};

/* A time that the code records is rewritten, so only the file's presence counts. */
static bool is_rewritten_time(struct listing *listing, const struct note *note)
{
    struct findings *findings = listing->findings;
    if (note->probe != PROBE_TIMES || listing->ties & AT(PLACE_TIMES) || note->is_included)
        return false;
    const char *relative = command_below_cwd(findings->command, note->name);
    if (!notes_has_included(findings->notes, note->name) &&
        !(relative && notes_has_included(findings->notes, relative)))
        notes_add(findings->notes, PROBE_KIND, note->name);
    probe_look(&listing->stamper, note->probe, note->name, false, &findings->observation);
    if (!note_agrees(note, &findings->observation))
        error_set(listing->stamper.error, CODE_UNAVAILABLE, "%s changed during the compile",
                  note->name);
    return true;
}

/* Only the preprocessor finds files by way of a folder that moves. Whatever else lies there, such
 * as the compiler itself, would stay behind. */
static void list_path(struct listing *listing, const struct note *note)
{
    const struct places *places = &listing->findings->command->places;
    int place = places_find(places, note->name);
    listing->ties |= places_mask_path(places, note->name, &listing->probes);
    bool is_passed_over = note->probe == PROBE_KIND && note->stamp.kind == STAMP_ABSENT &&
                          notes_find(listing->findings->notes, PROBE_COMMAND, basename(note->name));
    if (place < 0 || !note->name[places->items[place].size] || note->probe == PROBE_REAL ||
        is_passed_over)
        return;
    if (note->is_included || notes_has_included(listing->findings->notes, note->name))
        listing->searched |= AT(place);
    else
        listing->ties |= AT(place);
}

static void list_probe(struct listing *listing, const struct note *note)
{
    if (note->probe == PROBE_OWN || is_rewritten_time(listing, note) ||
        (note->probe == PROBE_VARIABLE && !listing->has_printed &&
         word_find(message_variables, note->name) >= 0))
        return;
    buffer_add_text(&listing->probes, probe_prefixes[note->probe]);
    if (note->probe < PROBE_VARIABLE)
        list_path(listing, note);
    else
        buffer_add_text(&listing->probes, note->name);
    buffer_add_char(&listing->probes, '\0');
}

/* With -I/a, <b/c.h> is /a/b/c.h, and stays so when the source leaves /a/b. Likewise for a header
 * in /a that includes "b/c.h". */
static place_set reached_from_above(const struct listing *listing, const struct note *note)
{
    struct bytes above = bytes_of(note->name);
    place_set reached = 0;
    if (!note->is_included || note->stamp.kind != STAMP_FILE ||
        (note->probe != PROBE_FILE && note->probe != PROBE_KIND))
        return 0;
    if (note->probe == PROBE_FILE)
        above.size = (size_t)(basename(note->name) - note->name);
    while (above.size && above.data[above.size - 1] == '/')
        above.size--;
    for (int place = 0; place < PLACE_NAME; place++) {
        struct bytes folder = listing->findings->command->places.items[place];
        if (listing->searched & AT(place) && folder.size > above.size &&
            path_is_within(folder.data, above))
            reached |= AT(place);
    }
    return reached;
}

bool findings_list(struct findings *findings, place_set ties, bool has_printed, cupj_action *action,
                   struct error *error)
{
    struct notes *notes = findings->notes;
    struct listing listing = {findings, stamper_new(error), has_printed, .ties = ties};
    error->code = CODE_OK;
    for (size_t i = 0; i < notes->count; i++)
        if (notes_at(notes, i))
            list_probe(&listing, notes_at(notes, i));
    for (size_t i = 0; i < notes->count && listing.searched; i++)
        if (notes_at(notes, i))
            listing.ties |= reached_from_above(&listing, notes_at(notes, i));

    action->tied = listing.ties && findings->command->ties != AT_ALL;
    if (action->tied)
        buffer_printf(&action->paths, PLACES_PREFIX "%x%c", listing.ties, '\0');
    buffer_add_bytes(&action->paths, buffer_bytes(&listing.probes));
    if (listing.probes.failed || action->paths.failed)
        error_no_memory(error);
    buffer_free(&listing.probes);
    if (notes->refusing)
        error_set(error, CODE_UNAVAILABLE, "%s", notes->refusal);
    /* Each probe is repeated, to see that nothing has changed during the compile. */
    for (struct bytes paths = buffer_bytes(&action->paths); paths.size && error->code == CODE_OK;) {
        struct stamp stamp = findings_probe(findings, &listing.stamper, bytes_take_string(&paths));
        buffer_add(&action->stamps, &stamp, sizeof stamp);
    }
    return error->code == CODE_OK;
}

void findings_free(struct findings *findings)
{
    buffer_free(&findings->observation.content);
    buffer_free(&findings->name);
    buffer_free(&findings->masked);
    buffer_free(&findings->guarded);
}
