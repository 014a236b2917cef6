#include "daemon/cache/shelf.h"

void shelf_init(struct shelf *shelf, size_t limit)
{
    *shelf = (struct shelf){.limit = limit};
    list_init(&shelf->by_use);
}

static void evict(struct shelf *shelf, struct entry *entry)
{
    shelf->bytes -= entry_footprint(entry);
    table_remove(&shelf->by_key, &entry->node);
    list_remove(&entry->use);
    entry_release(entry);
}

void shelf_close(struct shelf *shelf)
{
    LIST_EACH (entry, struct entry, use, &shelf->by_use)
        evict(shelf, entry);
    table_free(&shelf->by_key);
}

struct entries shelf_get(const struct shelf *shelf, const struct digest *key, uint64_t since)
{
    struct entries found = {0};
    for (struct node *node = table_first(&shelf->by_key, digest_number(key)); node;
         node = table_next(node)) {
        struct entry *entry = OWNER(node, struct entry, node);
        if (entry->serial > since && digest_equal(&entry->key, key))
            found.items[found.count++] = entry_hold(entry);
    }
    return found;
}

void shelf_put(struct shelf *shelf, struct entry *entry)
{
    if (entry_footprint(entry) > shelf->limit)
        return;
    struct entries others = shelf_get(shelf, &entry->key, 0);
    for (size_t i = 0; i < others.count; i++) {
        if (i == MOST_VARIANTS - 1 || digest_equal(&others.items[i]->variant, &entry->variant)) {
            evict(shelf, others.items[i]);
            break;
        }
    }
    entries_release(&others);

    shelf->bytes += entry_footprint(entry);
    while (shelf->bytes > shelf->limit)
        evict(shelf, LIST_FIRST(struct entry, use, &shelf->by_use));
    entry_hold(entry)->serial = ++shelf->serial;
    table_insert(&shelf->by_key, &entry->node, digest_number(&entry->key));
    list_append(&shelf->by_use, &entry->use);
}

void shelf_touch(struct shelf *shelf, struct entry *entry)
{
    if (list_empty(&entry->use))
        return;
    list_move_to_end(&shelf->by_use, &entry->use);
    table_remove(&shelf->by_key, &entry->node);
    table_insert(&shelf->by_key, &entry->node, digest_number(&entry->key));
}

size_t shelf_clear(struct shelf *shelf, uid_t scope)
{
    size_t before = shelf->by_key.count;
    LIST_EACH (entry, struct entry, use, &shelf->by_use)
        if (entry->scope == scope)
            evict(shelf, entry);
    return before - shelf->by_key.count;
}

void shelf_usage(const struct shelf *shelf, uid_t scope, size_t *entries, size_t *bytes)
{
    *entries = *bytes = 0;
    LIST_EACH (entry, struct entry, use, &shelf->by_use) {
        if (entry->scope == scope) {
            ++*entries;
            *bytes += entry_footprint(entry);
        }
    }
}
