#include "daemon/step/record.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/job/frames.h"

static void record_clear(void *context)
{
    struct record *record = context;
    table_free(&record->by_path);
    aliases_free(&record->aliases);
    free(record->sightings);
}

static void release_content(void *content)
{
    blob_release(content);
}

struct record *record_new(bool timed)
{
    struct arena *arena = arena_new();
    struct record *record = arena_zeroed(arena, 1, sizeof *record);
    record->arena = arena;
    record->timed = timed;
    arena_own(arena, record_clear, record);
    return record;
}

const struct sighting *record_find(const struct record *record, const char *path)
{
    struct node *node = table_first(&record->by_path, table_hash(path, strlen(path)));
    while (node && strcmp(OWNER(node, struct sighting, node)->item.path, path) != 0)
        node = table_next(node);
    return node ? OWNER(node, struct sighting, node) : NULL;
}

static bool within_limits(struct record *record, const char *path, const struct stamp *stamp,
                          struct error *error)
{
    size_t size = stamp->kind == STAMP_FILE ? stamp->size : 0;
    record->bytes += size + strlen(path);
    if (stamp->kind == STAMP_TOO_LARGE || size > LIMIT_FILE_BYTES)
        return error_limit(error, CODE_TOO_LARGE, path, LIMIT_FILE_BYTES);
    if (record->bytes > LIMIT_SERVED_BYTES)
        return error_limit(error, CODE_TOO_LARGE, "the files of this compile", LIMIT_SERVED_BYTES);
    return record->count < LIMIT_SERVED_PATHS ||
           error_limit(error, CODE_TOO_LARGE, "the paths that this compile tries",
                       LIMIT_SERVED_PATHS);
}

const struct sighting *record_add(struct record *record, const char *path,
                                  const struct stamp *stamp, const struct digest *digest,
                                  struct blob *content, struct error *error)
{
    if (!within_limits(record, path, stamp, error))
        return NULL;
    struct sighting *sighting = arena_zeroed(record->arena, 1, sizeof *sighting);
    sighting->stamp = *stamp;
    sighting->item.path = arena_text(record->arena, bytes_of(path));
    sighting->item.kind = stamp->kind;
    if (content) {
        sighting->item.alias = aliases_note(&record->aliases, stamp, (uint32_t)record->count);
        sighting->item.size = stamp->size;
        sighting->item.mtime_ns = record->timed ? stamp->mtime_ns : 0;
        sighting->item.digest = *digest;
        arena_own(record->arena, release_content, sighting->content = blob_hold(content));
    }
    if (record->count == record->capacity) {
        record->capacity = record->capacity * 2 + 16;
        record->sightings =
            memory_resize(record->sightings, record->capacity, sizeof(struct sighting *));
    }
    record->sightings[record->count++] = sighting;
    table_insert(&record->by_path, &sighting->node, table_hash(path, strlen(path)));
    return sighting;
}

struct buffer sighting_frame(const struct sighting *sighting)
{
    const struct manifest_item *item = &sighting->item;
    struct buffer frame = {0};
    frame_begin(&frame, FRAME_FILE);
    buffer_add(&frame, &(struct served_file){item->kind, item->alias + 1, item->mtime_ns},
               sizeof(struct served_file));
    if (sighting->content)
        buffer_add(&frame, sighting->content->data, sighting->content->size);
    frame_end(&frame);
    return frame;
}

struct entry *record_entry(const struct record *record, const struct job *job,
                           const struct digest *key, uid_t scope, struct bytes outcome)
{
    struct arena *arena = arena_new();
    struct outcome decoded;
    outcome_decode(&decoded, &(struct reader){outcome, false}, arena);
    struct manifest manifest = {.timed = record->timed,
                                .folder = job_unkeyed_folder(job),
                                .items = arena_zeroed(arena, record->count, sizeof *manifest.items),
                                .count = record->count};
    const char *folder = arena_text(arena, manifest.folder);
    manifest.tied = *folder && decoded.flags & OUTCOME_SHOWS_FOLDER;
    for (size_t i = 0; i < record->count; i++) {
        const struct manifest_item *item = &record->sightings[i]->item;
        manifest.items[i] = *item;
        manifest.tied |=
            *folder && item->kind != STAMP_ABSENT && text_starts_with(item->path, folder);
    }

    struct buffer body = {0};
    manifest_encode(&manifest, &body);
    buffer_add_bytes(&body, outcome);
    arena_release(arena);
    struct entry *entry = entry_new(key, scope, memory_take(&body));
    if (entry && job->kind == JOB_COMPILE && entry->outcome.code == CODE_OK &&
        entry->outcome.lowered.count != job->names.count) {
        entry_release(entry);
        return NULL;
    }
    return entry;
}
