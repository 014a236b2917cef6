#include "daemon/files/survey.h"

#include <string.h>

#include "daemon/files/aliases.h"

static const struct error changed = {
    CODE_BAD_REQUEST, "a file's content does not have the size that its stamp gave", ""};

void survey_cancel(struct survey *survey)
{
    ask_cancel(&survey->ask);
    defer_cancel(&survey->deferred);
}

static void report(struct deferred *deferred)
{
    struct survey *survey = OWNER(deferred, struct survey, deferred);
    survey->done(survey, NULL);
}

static void ask_for_contents(struct survey *survey);

static void on_contents(struct ask *ask, const struct answer *answer)
{
    struct survey *survey = OWNER(ask, struct survey, ask);
    if (!answer) {
        survey->done(survey, ask->failure);
        return;
    }
    const struct caller *caller = survey->origin->caller;
    for (size_t i = 0; i < answer->count; i++) {
        struct manifest_item *item =
            &survey->manifest.items[survey->unknown[survey->unknown_done++]];
        const struct stamp *stamp = &answer->stamps[i];
        if (stamp->kind != STAMP_FILE || stamp->size != item->size) {
            survey->done(survey, &changed);
            return;
        }
        item->digest = answer->digests[i];
        stamps_put(survey->known, &caller->tenant, caller->connection, stamp, &item->digest);
    }
    ask_for_contents(survey);
}

static void ask_for_contents(struct survey *survey)
{
    survey->ask.answered = on_contents;
    if (survey->unknown_done == survey->unknown_count)
        defer(&survey->deferred, report);
    else
        ask_for_items(&survey->ask, survey->origin, &survey->manifest,
                      survey->unknown + survey->unknown_done,
                      survey->unknown_count - survey->unknown_done);
}

void survey_start(struct survey *survey, struct bytes paths, const struct stamp *stamps,
                  size_t count, struct arena *arena)
{
    const struct caller *caller = survey->origin->caller;
    struct manifest_item *items = arena_zeroed(arena, count, sizeof *items);
    struct aliases aliases = {0};
    survey->manifest = (struct manifest){.folder = bytes_of(""), .items = items, .count = count};
    survey->unknown = arena_zeroed(arena, count, sizeof *survey->unknown);
    for (uint32_t i = 0; i < count; i++, paths = bytes_after(paths, strlen(paths.data) + 1)) {
        items[i] = (struct manifest_item){.path = paths.data, .kind = stamps[i].kind};
        if (stamps[i].kind != STAMP_FILE)
            continue;
        items[i].alias = aliases_note(&aliases, &stamps[i], i);
        items[i].size = stamps[i].size;
        const struct digest *digest =
            stamps_get(survey->known, &caller->tenant, caller->connection, &stamps[i]);
        if (digest)
            items[i].digest = *digest;
        else
            survey->unknown[survey->unknown_count++] = i;
    }
    aliases_free(&aliases);
    ask_for_contents(survey);
}
