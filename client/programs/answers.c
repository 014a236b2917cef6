#include "client/programs/answers.h"

#include <stdlib.h>
#include <string.h>

struct answerer {
    const struct ask *ask;
    const struct names *names;
    struct notes *notes;
    struct stamper stamper;
    struct sight sight;
    struct buffer name, masked;
};

static int probe_of(const char *path)
{
    for (int probe = 0; probe < PROBE_COUNT; probe++)
        if (text_starts_with(path, probe_prefixes[probe]))
            return probe;
    return -1;
}

static void look(struct answerer *answerer, enum probe probe, const char *masked_name)
{
    struct sight *sight = &answerer->sight;
    answerer->name.size = 0;
    names_unmask(answerer->names, bytes_of(masked_name), &answerer->name);
    const char *name = buffer_text(&answerer->name);
    const struct note *note = answerer->notes ? notes_find(answerer->notes, probe, name) : NULL;
    probe_look(&answerer->stamper, probe, name,
               answerer->ask->wants_contents || (note && note_needs_content(note)), sight);
    if (answerer->notes && !(note && note_agrees(note, sight)))
        error_set(answerer->stamper.error, CODE_UNAVAILABLE,
                  probe == PROBE_WRITTEN ? "it writes %s" : "%s changed during the compile", name);

    if (probe == PROBE_LINK || probe == PROBE_REAL) {
        answerer->masked.size = 0;
        names_mask(answerer->names, buffer_bytes(&sight->content), &answerer->masked);
        struct buffer plain = sight->content;
        sight->content = answerer->masked;
        answerer->masked = plain;
        probe_restamp(sight);
    }
}

static void answer_one(struct answerer *answerer, const char *path, struct answer *answer)
{
    struct sight *sight = &answerer->sight;
    int probe = probe_of(path);
    if (probe >= 0) {
        look(answerer, probe, path + strlen(probe_prefixes[probe]));
    } else {
        /* A later release may have probes that this one does not know. */
        sight->is_made = text_starts_with(path, NAMES_PREFIX);
        sight->stamp = (struct stamp){.kind = STAMP_TOO_LARGE};
        sight->content.size = 0;
        if (sight->is_made)
            names_spell(answerer->names, (name_set)strtoul(path + strlen(NAMES_PREFIX), NULL, 16),
                        &sight->content);
        probe_restamp(sight);
    }
    buffer_add(&answer->stamps, &sight->stamp, sizeof sight->stamp);
    if (answerer->ask->wants_contents && sight->stamp.kind == STAMP_FILE)
        buffer_add_bytes(&answer->contents, buffer_bytes(&sight->content));
}

bool answers_make(const struct ask *ask, const struct names *names, struct notes *notes,
                  struct answer *answer, struct error *error)
{
    struct error failure;
    failure.code = CODE_OK;
    struct answerer answerer = {ask, names, notes, .stamper = stamper_new(&failure)};
    for (struct bytes paths = ask->paths; paths.size && failure.code == CODE_OK;
         paths = bytes_after(paths, strlen(paths.data) + 1))
        answer_one(&answerer, paths.data, answer);
    if (answerer.name.failed || answerer.masked.failed || answerer.sight.content.failed ||
        answer->stamps.failed)
        error_no_memory(&failure);
    buffer_free(&answerer.sight.content);
    buffer_free(&answerer.name);
    buffer_free(&answerer.masked);
    if (failure.code != CODE_OK)
        *error = failure;
    return failure.code == CODE_OK;
}
