#include "daemon/cache/entry.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/job/kind.h"

void manifest_encode(const struct manifest *manifest, struct buffer *out)
{
    struct buffer paths = {0};
    for (size_t i = 0; i < manifest->count; i++)
        buffer_add(&paths, manifest->items[i].path, strlen(manifest->items[i].path) + 1);
    buffer_add_u32(out, manifest->timed | (uint32_t)manifest->tied << 1);
    buffer_add_sized(out, manifest->folder);
    buffer_add_sized(out, buffer_bytes(&paths));
    out->failed |= paths.failed;
    buffer_free(&paths);

    buffer_add_u32(out, (uint32_t)manifest->count);
    for (size_t i = 0; i < manifest->count; i++) {
        const struct manifest_item *item = &manifest->items[i];
        buffer_add_u32(out, item->kind);
        if (item->kind != STAMP_FILE)
            continue;
        buffer_add_u32(out, item->alias);
        buffer_add_u64(out, item->size);
        buffer_add_u64(out, (uint64_t)item->mtime_ns);
        buffer_add(out, &item->digest, sizeof item->digest);
    }
}

/* The manifest points into the reader's bytes. */
static void manifest_decode(struct manifest *manifest, struct reader *reader, struct arena *arena)
{
    uint32_t flags = reader_u32(reader);
    manifest->timed = flags & 1;
    manifest->tied = flags & 2;
    manifest->folder = reader_sized(reader);
    manifest->paths = reader_sized(reader);
    manifest->count = reader_count(reader, sizeof(uint32_t));
    manifest->items = arena_zeroed(arena, manifest->count, sizeof *manifest->items);

    struct reader paths = {manifest->paths, false};
    for (size_t i = 0; i < manifest->count; i++) {
        struct manifest_item *item = &manifest->items[i];
        item->path = reader_bytes(&paths, strlen(paths.left.data) + 1).data;
        item->kind = reader_u32(reader);
        if (item->kind != STAMP_FILE)
            continue;
        item->alias = reader_u32(reader);
        item->size = reader_u64(reader);
        item->mtime_ns = (int64_t)reader_u64(reader);
        reader_copy(reader, &item->digest, sizeof item->digest);
    }
    reader->failed |= !reader_done(&paths);
}

/* An arena's first chunk and its slack, and the allocator's share. */
#define OVERHEAD_BYTES (12 * KIB)

static void describe_image(struct entry *entry)
{
    struct bytes image = entry->outcome.image;
    entry->image_digest = digest_of(image);

    struct code_unit unit;
    if (entry->outcome.type == OUTPUT_CUBIN && cubin_describe(image, &unit)) {
        entry->relocatable = !unit.whole_program;
        entry->kernels = image_kernels(image, INPUT_CUBIN, entry->arena);
    } else if (entry->outcome.type == OUTPUT_PTX) {
        entry->kernels = image_kernels(image, INPUT_PTX, entry->arena);
    }
}

struct entry *entry_new(const struct digest *key, const struct tenant *tenant, struct buffer body)
{
    struct arena *arena = arena_new();
    struct entry *entry = arena_zeroed(arena, 1, sizeof *entry);
    entry->arena = arena;
    entry->key = *key;
    entry->tenant = *tenant;
    entry->body = (struct bytes){memory_resize(body.data, body.size, 1), body.size};
    arena_own(arena, free, (void *)entry->body.data);
    list_init(&entry->use);

    struct reader reader = {entry->body, false};
    manifest_decode(&entry->manifest, &reader, arena);
    entry->variant = digest_of((struct bytes){entry->body.data, body.size - reader.left.size});
    outcome_decode(&entry->outcome, &reader, arena);
    if (!reader_done(&reader)) {
        arena_release(arena);
        return NULL;
    }
    describe_image(entry);
    return entry;
}

struct entry *entry_hold(struct entry *entry)
{
    arena_hold(entry->arena);
    return entry;
}

void entry_release(struct entry *entry)
{
    if (entry)
        arena_release(entry->arena);
}

static void release_entry(void *entry)
{
    entry_release(entry);
}

struct entry *entry_give_to(struct arena *arena, struct entry *entry)
{
    arena_own(arena, release_entry, entry);
    return entry;
}

size_t entry_footprint(const struct entry *entry)
{
    return OVERHEAD_BYTES + entry->body.size +
           entry->manifest.count * sizeof(struct manifest_item) +
           entry->kernels.count * sizeof(struct kernel);
}

bool entry_fits(const struct entry *entry, const struct job *job)
{
    return !kind_of(job)->lowers_names || entry->outcome.code != CODE_OK ||
           entry->outcome.lowered.count == job->names.count;
}

bool entry_is_lasting(const struct entry *entry)
{
    return entry->outcome.code == CODE_OK && !(entry->outcome.flags & OUTCOME_VOLATILE);
}

struct digest imported_key(const struct digest *name, const struct tenant *tenant)
{
    struct hasher hasher;
    hasher_init(&hasher);
    hasher_text(&hasher, "cupj import 1");
    hasher_digest(&hasher, name);
    tenant_hash(tenant, &hasher);
    return hasher_result(&hasher);
}

struct entry *entry_from_result(struct bytes result)
{
    if (result.size <= sizeof(struct digest))
        return NULL;
    struct buffer body = {0};
    buffer_add_bytes(&body, bytes_after(result, sizeof(struct digest)));
    struct entry *entry = entry_new(&(struct digest){0}, &(struct tenant){0}, memory_take(&body));
    if (!entry || !entry_is_lasting(entry) || entry->manifest.count > LIMIT_SERVED_PATHS ||
        entry->manifest.folder.size > PATH_MAX || entry->outcome.named_count > LIMIT_OUTPUTS) {
        entry_release(entry);
        return NULL;
    }
    memcpy(&entry->name, result.data, sizeof entry->name);
    return entry;
}

void entry_adopt(struct entry *entry, const struct tenant *tenant)
{
    entry->tenant = *tenant;
    entry->key = imported_key(&entry->name, tenant);
}

void entries_add(struct entries *entries, struct entry *entry)
{
    if (entries->count < MOST_VARIANTS)
        entries->items[entries->count++] = entry;
    else
        entry_release(entry);
}

void entries_release(struct entries *entries)
{
    while (entries->count)
        entry_release(entries->items[--entries->count]);
}

void fetch_finish(struct fetch *fetch)
{
    if (fetch->done)
        fetch->done(fetch);
    entries_release(&fetch->found);
    free(fetch);
}

void fetch_cancel(struct fetch **fetch)
{
    if (*fetch)
        (*fetch)->done = NULL;
    *fetch = NULL;
}
