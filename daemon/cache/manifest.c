#include "daemon/cache/manifest.h"

#include <string.h>

#include "proto/stamp.h"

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

void manifest_decode(struct manifest *manifest, struct reader *reader, struct arena *arena)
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
