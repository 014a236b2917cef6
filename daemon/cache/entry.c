#include "daemon/cache/entry.h"

#include <stdlib.h>

#include "daemon/image/cubin.h"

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

size_t entry_footprint(const struct entry *entry)
{
    return OVERHEAD_BYTES + entry->body.size +
           entry->manifest.count * sizeof(struct manifest_item) +
           entry->kernels.count * sizeof(struct kernel);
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
