/* The memory tier: entries by key, bounded in bytes, least recently used out first. */
#pragma once

#include "daemon/cache/entry.h"

struct memory_cache {
    struct table by_key;
    struct link by_use, by_age;
    size_t bytes, limit;
    uint64_t serial; /* of the newest entry */
};

void memory_cache_init(struct memory_cache *cache, size_t limit);
void memory_cache_close(struct memory_cache *cache);
/* Holds the entry, if it fits, in place of any with the same key and manifest. */
void memory_cache_put(struct memory_cache *cache, struct entry *entry);
/* The key's entries that came after serial `since`, last used first. The caller holds them. */
struct entries memory_cache_get(const struct memory_cache *cache, const struct digest *key,
                                uint64_t since);
void memory_cache_touch(struct memory_cache *cache, struct entry *entry);
void memory_cache_drop(struct memory_cache *cache, const struct digest *key);
/* The tenant's first lasting entry after the one with that key and serial; or NULL. */
struct entry *memory_cache_next(const struct memory_cache *cache, const struct tenant *tenant,
                                const struct digest *key, uint64_t serial);
/* Returns how many entries went. */
size_t memory_cache_clear(struct memory_cache *cache, const struct tenant *tenant);
void memory_cache_usage(const struct memory_cache *cache, const struct tenant *tenant,
                        size_t *entries, size_t *bytes);
