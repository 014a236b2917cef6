#include "daemon/files/served.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/job/frames.h"

static void served_clear(void *context)
{
    struct served *served = context;
    table_free(&served->by_path);
    aliases_free(&served->aliases);
    free(served->paths);
}

static void release_content(void *content)
{
    blob_release(content);
}

struct served *served_new(bool timed)
{
    struct arena *arena = arena_new();
    struct served *served = arena_zeroed(arena, 1, sizeof *served);
    served->arena = arena;
    served->timed = timed;
    arena_own(arena, served_clear, served);
    return served;
}

const struct served_path *served_find(const struct served *served, const char *path)
{
    struct node *node = table_first(&served->by_path, table_hash(path, strlen(path)));
    while (node && strcmp(OWNER(node, struct served_path, node)->item.path, path) != 0)
        node = table_next(node);
    return node ? OWNER(node, struct served_path, node) : NULL;
}

static bool within_limits(struct served *served, const char *path, const struct stamp *stamp,
                          struct error *error)
{
    size_t size = stamp->kind == STAMP_FILE ? stamp->size : 0;
    served->bytes += size + strlen(path);
    if (stamp->kind == STAMP_TOO_LARGE || size > LIMIT_FILE_BYTES)
        return error_limit(error, CODE_TOO_LARGE, path, LIMIT_FILE_BYTES);
    if (served->bytes > LIMIT_SERVED_BYTES)
        return error_limit(error, CODE_TOO_LARGE, "the files of this compile", LIMIT_SERVED_BYTES);
    return served->count < LIMIT_SERVED_PATHS ||
           error_limit(error, CODE_TOO_LARGE, "the paths that this compile tries",
                       LIMIT_SERVED_PATHS);
}

const struct served_path *served_add(struct served *served, const char *path,
                                     const struct stamp *stamp, const struct digest *digest,
                                     struct blob *content, struct error *error)
{
    if (!within_limits(served, path, stamp, error))
        return NULL;
    struct served_path *seen = arena_zeroed(served->arena, 1, sizeof *seen);
    seen->stamp = *stamp;
    seen->item.path = arena_text(served->arena, bytes_of(path));
    seen->item.kind = stamp->kind;
    if (content) {
        seen->item.alias = aliases_note(&served->aliases, stamp, (uint32_t)served->count);
        seen->item.size = stamp->size;
        seen->item.mtime_ns = served->timed ? stamp->mtime_ns : 0;
        seen->item.digest = *digest;
        arena_own(served->arena, release_content, seen->content = blob_hold(content));
    }
    if (served->count == served->capacity) {
        served->capacity = served->capacity * 2 + 16;
        served->paths =
            memory_resize(served->paths, served->capacity, sizeof(struct served_path *));
    }
    served->paths[served->count++] = seen;
    table_insert(&served->by_path, &seen->node, table_hash(path, strlen(path)));
    return seen;
}

struct buffer served_frame(const struct served_path *seen)
{
    const struct manifest_item *item = &seen->item;
    struct buffer frame = {0};
    frame_begin(&frame, FRAME_FILE);
    buffer_add(&frame, &(struct served_file){item->kind, item->alias + 1, item->mtime_ns},
               sizeof(struct served_file));
    if (seen->content)
        buffer_add(&frame, seen->content->data, seen->content->size);
    frame_end(&frame);
    return frame;
}

struct entry *served_entry(const struct served *served, const struct job *job,
                           const struct digest *key, const struct tenant *tenant,
                           struct bytes outcome)
{
    struct arena *arena = arena_new();
    struct outcome decoded;
    outcome_decode(&decoded, &(struct reader){outcome, false}, arena);
    struct manifest manifest = {.timed = served->timed,
                                .folder = job_unkeyed_folder(job),
                                .items = arena_zeroed(arena, served->count, sizeof *manifest.items),
                                .count = served->count};
    const char *folder = arena_text(arena, manifest.folder);
    manifest.tied = *folder && decoded.flags & OUTCOME_SHOWS_FOLDER;
    for (size_t i = 0; i < served->count; i++) {
        const struct manifest_item *item = &served->paths[i]->item;
        manifest.items[i] = *item;
        manifest.tied |=
            *folder && item->kind != STAMP_ABSENT && text_starts_with(item->path, folder);
    }

    struct buffer body = {0};
    manifest_encode(&manifest, &body);
    buffer_add_bytes(&body, outcome);
    arena_release(arena);
    struct entry *entry = entry_new(key, tenant, memory_take(&body));
    if (entry && kind_of(job)->lowers_names && entry->outcome.code == CODE_OK &&
        entry->outcome.lowered.count != job->names.count) {
        entry_release(entry);
        return NULL;
    }
    return entry;
}
