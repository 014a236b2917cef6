#include "daemon/files/served.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/job/frames.h"

struct alias {
    uint64_t device, inode;
    uint32_t index;
    bool used;
};

void aliases_free(struct aliases *aliases)
{
    free(aliases->slots);
    *aliases = (struct aliases){0};
}

static struct alias *slot_for(const struct aliases *aliases, uint64_t device, uint64_t inode)
{
    for (uint64_t at = table_hash((uint64_t[]){device, inode}, 2 * sizeof at);; at++) {
        struct alias *slot = &aliases->slots[at & (aliases->capacity - 1)];
        if (!slot->used || (slot->device == device && slot->inode == inode))
            return slot;
    }
}

void aliases_reserve(struct aliases *aliases, size_t count)
{
    if (count + count / 4 < aliases->capacity)
        return;
    struct aliases old = *aliases;
    for (aliases->capacity = 16; count + count / 4 >= aliases->capacity;)
        aliases->capacity *= 2;
    aliases->slots = memory_zeroed(aliases->capacity, sizeof *aliases->slots);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].used)
            *slot_for(aliases, old.slots[i].device, old.slots[i].inode) = old.slots[i];
    free(old.slots);
}

uint32_t aliases_note(struct aliases *aliases, const struct stamp *stamp, uint32_t index)
{
    aliases_reserve(aliases, aliases->count + 1);
    struct alias *slot = slot_for(aliases, stamp->device, stamp->inode);
    if (!slot->used) {
        *slot = (struct alias){stamp->device, stamp->inode, index, true};
        aliases->count++;
    }
    return slot->index;
}

/* The served files. */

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
    if (entry && !entry_fits(entry, job)) {
        entry_release(entry);
        return NULL;
    }
    return entry;
}

/* Past this, a compile's files are asked for one at a time. */
#define MOST_BYTES (32 * MIB)

static struct bytes after_first(struct bytes paths)
{
    return bytes_after(paths, strlen(paths.data) + 1);
}

static bool is_full(const struct prefetch *prefetch)
{
    return prefetch->answers && prefetch->answers->bytes > MOST_BYTES;
}

void prefetch_add_guesses(struct prefetch *prefetch, struct bytes guesses)
{
    for (; guesses.size && prefetch->guess_count < MOST_GUESSES && !is_full(prefetch);
         guesses = after_first(guesses)) {
        size_t size = strlen(guesses.data) + 1;
        if (size <= PATH_MAX) {
            buffer_add(&prefetch->guesses, guesses.data, size);
            prefetch->guess_count++;
        }
    }
}

void prefetch_ask(struct prefetch *prefetch, struct ask *ask, const struct origin *origin,
                  const char *wanted)
{
    size_t count = 1;
    prefetch->asked.size = 0;
    buffer_add(&prefetch->asked, wanted, strlen(wanted) + 1);
    for (struct bytes rest = buffer_bytes(&prefetch->guesses); rest.size;
         rest = after_first(rest)) {
        if (strcmp(rest.data, wanted) != 0) {
            buffer_add(&prefetch->asked, rest.data, strlen(rest.data) + 1);
            count++;
        }
    }
    prefetch->guesses.size = prefetch->guess_count = 0;
    prefetch->asked = memory_take(&prefetch->asked);
    ask->guesses = count - 1;
    ask_send(ask, origin, buffer_bytes(&prefetch->asked), count, true);
}

size_t prefetch_keep(struct prefetch *prefetch, const struct answer *answer)
{
    size_t kept = 0;
    struct bytes paths = after_first(buffer_bytes(&prefetch->asked));
    for (size_t i = 1; i < answer->count && !is_full(prefetch); i++, paths = after_first(paths)) {
        const struct stamp *stamp = &answer->stamps[i];
        /* Any other is asked for again if it is needed, and fails then. */
        if (stamp->kind != STAMP_FILE && stamp->kind != STAMP_ABSENT)
            continue;
        if (!prefetch->answers)
            prefetch->answers = served_new(false);
        struct blob *content = stamp->kind == STAMP_FILE ? blob_new(answer->contents[i]) : NULL;
        served_add(prefetch->answers, paths.data, stamp, content ? &answer->digests[i] : NULL,
                   content, &(struct error){0});
        kept += content ? content->size : 0;
        blob_release(content);
    }
    return kept;
}

const struct served_path *prefetch_find(const struct prefetch *prefetch, const char *path)
{
    return prefetch->answers ? served_find(prefetch->answers, path) : NULL;
}

void prefetch_clear(struct prefetch *prefetch)
{
    buffer_free(&prefetch->guesses);
    buffer_free(&prefetch->asked);
    if (prefetch->answers)
        arena_release(prefetch->answers->arena);
    *prefetch = (struct prefetch){0};
}
