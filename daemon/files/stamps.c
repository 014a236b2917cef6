#include "daemon/files/stamps.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/memory.h"
#include "daemon/base/table.h"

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

void stamps_free(struct stamps *stamps)
{
    free(stamps);
}

static struct digest *find(struct stamps *stamps, const struct tenant *tenant, uint64_t connection,
                           const struct stamp *stamp, bool add)
{
    if (stamp->kind != STAMP_FILE || stamp->trust == TRUST_NONE)
        return NULL;
    struct key key = {*stamp, stamp->trust == TRUST_TENANT ? tenant->number : connection};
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

void stamps_put(struct stamps *stamps, const struct tenant *tenant, uint64_t connection,
                const struct stamp *stamp, const struct digest *digest)
{
    struct digest *place = find(stamps, tenant, connection, stamp, true);
    if (place)
        *place = *digest;
}

const struct digest *stamps_get(struct stamps *stamps, const struct tenant *tenant,
                                uint64_t connection, const struct stamp *stamp)
{
    return find(stamps, tenant, connection, stamp, false);
}
