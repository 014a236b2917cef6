#include "daemon/cache/stamps.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/memory.h"
#include "daemon/base/table.h"

/* 6 MB once it is full. */
enum {
    SETS = 8192,
    WAYS = 8
};

struct key {
    struct stamp stamp;
    uint64_t witness; /* the user or the connection, as the stamp's trust goes */
};

struct set {
    uint32_t tags[WAYS], next;
    struct {
        struct key key;
        struct digest digest;
    } ways[WAYS];
};

struct stamps {
    struct set sets[SETS];
};

struct stamps *stamps_new(void)
{
    return NEW(struct stamps);
}

void stamps_free(struct stamps *stamps)
{
    free(stamps);
}

static struct digest *find(struct stamps *stamps, uid_t uid, uint64_t connection,
                           const struct stamp *stamp, bool add)
{
    if (stamp->kind != STAMP_FILE || stamp->trust == TRUST_NONE)
        return NULL;
    struct key key = {*stamp, stamp->trust == TRUST_USER ? uid : connection};
    uint64_t hash = table_hash(&key, sizeof key);
    struct set *set = &stamps->sets[hash % SETS];
    uint32_t tag = (uint32_t)(hash >> 32);
    for (size_t way = 0; way < WAYS; way++)
        if (set->tags[way] == tag && memcmp(&set->ways[way].key, &key, sizeof key) == 0)
            return &set->ways[way].digest;
    if (!add)
        return NULL;
    size_t way = set->next++ % WAYS;
    set->tags[way] = tag;
    set->ways[way].key = key;
    return &set->ways[way].digest;
}

void stamps_put(struct stamps *stamps, uid_t uid, uint64_t connection, const struct stamp *stamp,
                const struct digest *digest)
{
    struct digest *place = find(stamps, uid, connection, stamp, true);
    if (place)
        *place = *digest;
}

const struct digest *stamps_get(struct stamps *stamps, uid_t uid, uint64_t connection,
                                const struct stamp *stamp)
{
    return find(stamps, uid, connection, stamp, false);
}
