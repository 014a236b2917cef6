#include "daemon/files/check.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/files/served.h"

/* 6 MB once it is full. */
enum {
    CAPACITY = 65536,
    SETS = CAPACITY / 4,
    WAYS = 8
};

struct key {
    struct stamp stamp;
    uint64_t witness; /* the tenant or the connection, as the stamp's trust goes */
};

struct known {
    struct key key;
    struct digest digest;
};

/* A ring, and an index into it. The files of one compile lie together in the ring, so checking its
 * manifest touches few pages. */
struct stamps {
    uint16_t index[SETS][WAYS];
    struct known ring[CAPACITY];
    uint16_t next;
};

_Static_assert(CAPACITY == UINT16_MAX + 1, "positions wrap by themselves");

struct stamps *stamps_new(void)
{
    return NEW(struct stamps);
}

static struct digest *find(struct stamps *stamps, const struct client *client,
                           const struct stamp *stamp, bool add)
{
    if (stamp->kind != STAMP_FILE || stamp->trust == TRUST_NONE)
        return NULL;
    struct key key = {*stamp,
                      stamp->trust == TRUST_TENANT ? client->tenant.number : client->connection};
    uint16_t *set = stamps->index[table_hash(&key, sizeof key) % SETS];
    for (size_t way = 0; way < WAYS; way++)
        if (memcmp(&stamps->ring[set[way]].key, &key, sizeof key) == 0)
            return &stamps->ring[set[way]].digest;
    if (!add)
        return NULL;
    memmove(set + 1, set, (WAYS - 1) * sizeof *set);
    set[0] = stamps->next++;
    stamps->ring[set[0]].key = key;
    return &stamps->ring[set[0]].digest;
}

void stamps_put(struct stamps *stamps, const struct client *client, const struct stamp *stamp,
                const struct digest *digest)
{
    struct digest *place = find(stamps, client, stamp, true);
    if (place)
        *place = *digest;
}

const struct digest *stamps_get(struct stamps *stamps, const struct client *client,
                                const struct stamp *stamp)
{
    return find(stamps, client, stamp, false);
}

/* The check. */

#define BATCH_BYTES (16 * MIB)

void check_clear(struct check *check)
{
    ask_cancel(&check->ask);
    defer_cancel(&check->deferred);
    free(check->stamps);
    free(check->unsure);
    check->stamps = NULL;
    check->unsure = NULL;
    check->unsure_count = check->unsure_done = check->distance = 0;
    check->changed = NULL;
}

static void report(struct deferred *deferred)
{
    struct check *check = OWNER(deferred, struct check, deferred);
    check->done(check, check->result);
}

static void conclude(struct check *check, enum check_result result)
{
    check->result = result;
    defer(&check->deferred, report);
}

static void differs(struct check *check, const char *path)
{
    check->changed = path;
    check->distance += check->unsure_count - check->unsure_done;
    conclude(check, CHECK_DIFFERS);
}

static bool may_match(const struct manifest *manifest, const struct manifest_item *item,
                      const struct stamp *stamp)
{
    return stamp->kind == item->kind &&
           (item->kind != STAMP_FILE ||
            (stamp->size == item->size && (!manifest->timed || stamp->mtime_ns == item->mtime_ns)));
}

static bool is_learning(const struct check *check)
{
    return check->manifest == &check->learned;
}

static bool has_content(const struct check *check, struct manifest_item *item,
                        const struct digest *digest)
{
    if (is_learning(check))
        item->digest = *digest;
    return digest_equal(digest, &item->digest);
}

static void ask_for_contents(struct check *check);

static void on_contents(struct ask *ask, const struct answer *answer)
{
    struct check *check = OWNER(ask, struct check, ask);
    if (!answer) {
        conclude(check, CHECK_UNANSWERED);
        return;
    }
    const char *changed = NULL;
    for (size_t i = 0; i < answer->count; i++) {
        struct manifest_item *item = &check->manifest->items[check->unsure[check->unsure_done++]];
        const struct stamp *stamp = &answer->stamps[i];
        if (stamp->kind == STAMP_FILE)
            stamps_put(check->known, check->origin->client, stamp, &answer->digests[i]);
        if (!may_match(check->manifest, item, stamp) ||
            !has_content(check, item, &answer->digests[i]))
            changed = check->distance++ ? changed : item->path;
    }
    if (changed)
        differs(check, changed);
    else
        ask_for_contents(check);
}

/* Asks for as many of the unsure items as make one batch. */
static void ask_for_contents(struct check *check)
{
    if (check->unsure_done == check->unsure_count) {
        conclude(check, CHECK_HOLDS);
        return;
    }
    struct buffer paths = {0};
    size_t next = check->unsure_done;
    for (size_t bytes = 0; next < check->unsure_count && bytes < BATCH_BYTES; next++) {
        const struct manifest_item *item = &check->manifest->items[check->unsure[next]];
        buffer_add(&paths, item->path, strlen(item->path) + 1);
        bytes += item->size;
    }
    check->ask.answered = on_contents;
    ask_send(&check->ask, check->origin, buffer_bytes(&paths), next - check->unsure_done, true);
    buffer_free(&paths);
}

/* The first item that its stamp rules out, or NULL. Notes those that their stamps leave open. */
static const struct manifest_item *compare_stamps(struct check *check)
{
    const struct manifest *manifest = check->manifest;
    struct aliases aliases = {0};
    aliases_reserve(&aliases, manifest->count);
    const struct manifest_item *first = NULL;
    for (uint32_t i = 0; i < manifest->count; i++) {
        struct manifest_item *item = &manifest->items[i];
        const struct stamp *stamp = &check->stamps[i];
        bool fits = may_match(manifest, item, stamp);
        if (fits && item->kind == STAMP_FILE) {
            const struct digest *digest = stamps_get(check->known, check->origin->client, stamp);
            uint32_t alias = aliases_note(&aliases, stamp, i);
            if (is_learning(check))
                item->alias = alias;
            fits = alias == item->alias && (!digest || has_content(check, item, digest));
            if (fits && !digest)
                check->unsure[check->unsure_count++] = i;
        }
        if (!fits && !check->distance++)
            first = item;
    }
    aliases_free(&aliases);
    return first;
}

static void take_stamps(struct check *check, const struct stamp *stamps)
{
    size_t count = check->manifest->count;
    check->stamps = memcpy(memory_resize(NULL, count, sizeof(struct stamp)), stamps,
                           count * sizeof(struct stamp));
    check->unsure = memory_resize(NULL, count, sizeof *check->unsure);
    const struct manifest_item *item = compare_stamps(check);
    if (item)
        differs(check, item->path);
    else
        ask_for_contents(check);
}

static void on_stamps(struct ask *ask, const struct answer *answer)
{
    struct check *check = OWNER(ask, struct check, ask);
    if (!answer) {
        conclude(check, CHECK_UNANSWERED);
        return;
    }
    size_t count = check->manifest->count;
    for (size_t moved = count; moved < answer->count; moved++) {
        if (answer->stamps[moved].kind != STAMP_ABSENT) {
            differs(check, NULL);
            return;
        }
    }
    take_stamps(check, answer->stamps);
}

size_t check_moved_paths(const struct manifest *manifest, struct bytes folder, struct buffer *paths)
{
    size_t count = 0;
    for (size_t i = 0; i < manifest->count && !bytes_equal(folder, manifest->folder); i++) {
        const char *path = manifest->items[i].path;
        if (text_starts_with(path, manifest->folder.data)) {
            buffer_add_bytes(paths, folder);
            buffer_add(paths, path + manifest->folder.size,
                       strlen(path) - manifest->folder.size + 1);
            count++;
        }
    }
    return count;
}

/* A path in the old folder may have been tried as beside the source, or for some other reason. So
 * it has to be absent both there and in the new folder. */
void check_start(struct check *check)
{
    const struct manifest *manifest = check->manifest;
    check_clear(check);
    if (manifest->tied && !bytes_equal(check->folder, manifest->folder)) {
        differs(check, NULL);
        return;
    }
    if (!manifest->count) {
        conclude(check, CHECK_HOLDS);
        return;
    }
    struct buffer paths = {0};
    size_t moved = 0;
    if (!bytes_equal(check->folder, manifest->folder)) {
        buffer_add_bytes(&paths, manifest->paths);
        moved = check_moved_paths(manifest, check->folder, &paths);
    }
    check->ask.answered = on_stamps;
    ask_send(&check->ask, check->origin, moved ? buffer_bytes(&paths) : manifest->paths,
             manifest->count + moved, false);
    buffer_free(&paths);
}

void check_learn(struct check *check, struct bytes paths, const struct stamp *stamps, size_t count,
                 struct arena *arena)
{
    struct manifest_item *items = arena_zeroed(arena, count, sizeof *items);
    for (size_t i = 0; i < count; i++, paths = bytes_after(paths, strlen(paths.data) + 1))
        items[i] = (struct manifest_item){paths.data, stamps[i].kind, .size = stamps[i].size};
    check_clear(check);
    check->learned = (struct manifest){.folder = bytes_of(""), .items = items, .count = count};
    check->manifest = &check->learned;
    if (count)
        take_stamps(check, stamps);
    else
        conclude(check, CHECK_HOLDS);
}
