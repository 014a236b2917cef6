#include "daemon/cache/memory_cache.h"

void memory_cache_init(struct memory_cache *cache, size_t limit)
{
    *cache = (struct memory_cache){.limit = limit};
    list_init(&cache->by_use);
    list_init(&cache->by_age);
}

static void evict(struct memory_cache *cache, struct entry *entry)
{
    cache->bytes -= entry_footprint(entry);
    table_remove(&cache->by_key, &entry->node);
    list_remove(&entry->use);
    list_remove(&entry->age);
    entry_release(entry);
}

void memory_cache_close(struct memory_cache *cache)
{
    LIST_EACH (entry, struct entry, use, &cache->by_use)
        evict(cache, entry);
    table_free(&cache->by_key);
}

struct entries memory_cache_get(const struct memory_cache *cache, const struct digest *key,
                                uint64_t since)
{
    struct entries found = {0};
    for (struct node *node = table_first(&cache->by_key, digest_number(key)); node;
         node = table_next(node)) {
        struct entry *entry = OWNER(node, struct entry, node);
        if (entry->serial > since && digest_equal(&entry->key, key))
            found.items[found.count++] = entry_hold(entry);
    }
    return found;
}

void memory_cache_put(struct memory_cache *cache, struct entry *entry)
{
    if (entry_footprint(entry) > cache->limit)
        return;
    struct entries others = memory_cache_get(cache, &entry->key, 0);
    for (size_t i = 0; i < others.count; i++) {
        if (i == MOST_VARIANTS - 1 || digest_equal(&others.items[i]->variant, &entry->variant)) {
            evict(cache, others.items[i]);
            break;
        }
    }
    entries_release(&others);

    cache->bytes += entry_footprint(entry);
    while (cache->bytes > cache->limit)
        evict(cache, LIST_FIRST(struct entry, use, &cache->by_use));
    entry_hold(entry)->serial = ++cache->serial;
    table_insert(&cache->by_key, &entry->node, digest_number(&entry->key));
    list_append(&cache->by_use, &entry->use);
    list_append(&cache->by_age, &entry->age);
}

void memory_cache_touch(struct memory_cache *cache, struct entry *entry)
{
    if (list_empty(&entry->use))
        return;
    list_move_to_end(&cache->by_use, &entry->use);
    table_remove(&cache->by_key, &entry->node);
    table_insert(&cache->by_key, &entry->node, digest_number(&entry->key));
}

void memory_cache_drop(struct memory_cache *cache, const struct digest *key)
{
    struct entries found = memory_cache_get(cache, key, 0);
    for (size_t i = 0; i < found.count; i++)
        evict(cache, found.items[i]);
    entries_release(&found);
}

struct entry *memory_cache_next(const struct memory_cache *cache, const struct tenant *tenant,
                                const struct digest *key, uint64_t serial)
{
    const struct link *link = &cache->by_age; /* if that one has gone */
    struct entries same = memory_cache_get(cache, key, 0);
    for (size_t i = 0; i < same.count; i++)
        link = same.items[i]->serial == serial ? &same.items[i]->age : link;
    entries_release(&same);
    while ((link = link->next) != &cache->by_age) {
        struct entry *entry = OWNER(link, struct entry, age);
        if (entry->serial > serial && tenant_equal(&entry->tenant, tenant) &&
            entry_is_lasting(entry))
            return entry;
    }
    return NULL;
}

size_t memory_cache_clear(struct memory_cache *cache, const struct tenant *tenant)
{
    size_t before = cache->by_key.count;
    LIST_EACH (entry, struct entry, use, &cache->by_use)
        if (tenant_equal(&entry->tenant, tenant))
            evict(cache, entry);
    return before - cache->by_key.count;
}

void memory_cache_usage(const struct memory_cache *cache, const struct tenant *tenant,
                        size_t *entries, size_t *bytes)
{
    *entries = *bytes = 0;
    LIST_EACH (entry, struct entry, use, &cache->by_use) {
        if (tenant_equal(&entry->tenant, tenant)) {
            ++*entries;
            *bytes += entry_footprint(entry);
        }
    }
}
