/* The memory tier: entries by key, bounded in bytes, least recently used out first. */
#pragma once

#include "daemon/cache/entry.h"

struct shelf {
    struct table by_key;
    struct link by_use;
    size_t bytes, limit;
    uint64_t serial; /* of the newest entry */
};

void shelf_init(struct shelf *shelf, size_t limit);
void shelf_close(struct shelf *shelf);
/* Holds the entry, if it fits, in place of any with the same key and manifest. */
void shelf_put(struct shelf *shelf, struct entry *entry);
/* The key's entries that came after serial `since`, last used first. The caller holds them. */
struct entries shelf_get(const struct shelf *shelf, const struct digest *key, uint64_t since);
void shelf_touch(struct shelf *shelf, struct entry *entry);
/* Returns how many entries went. */
size_t shelf_clear(struct shelf *shelf, uid_t scope);
void shelf_usage(const struct shelf *shelf, uid_t scope, size_t *entries, size_t *bytes);
