#include "daemon/nvrtc/pch_store.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/descriptor.h"

enum {
    MOST_KNOWN = 1024, /* in any state; each that is ready holds a descriptor */
    SWEEP_EVERY_MS = 60 * 1000,
    KEEP_UNUSED_MS = 60 * 60 * 1000,
    KEEP_USELESS_MS = 60 * 1000 /* the user may have mended the header */
};

struct pch *pch_hold(struct pch *pch)
{
    pch->holders++;
    return pch;
}

void pch_release(struct pch *pch)
{
    if (!pch || --pch->holders)
        return;
    descriptor_close(&pch->fd);
    entry_release(pch->entry);
    if (pch->served)
        arena_release(pch->served->arena);
    free(pch);
}

void pch_drop(struct pch *pch)
{
    struct pch_store *store = pch->store;
    assert(pch->state != PCH_MAKING);
    if (list_empty(&pch->use))
        return;
    list_remove(&pch->use);
    table_remove(&store->by_key, &pch->node);
    store->ready -= pch->state == PCH_READY;
    store->bytes -= pch->bytes;
    pch_release(pch);
}

static void trim(struct pch_store *store)
{
    LIST_EACH (pch, struct pch, use, &store->by_use) {
        bool too_many = store->by_key.count > MOST_KNOWN,
             too_large = store->bytes > store->limit && pch->bytes;
        bool too_old = loop_now() - pch->used_at >
                       (pch->state == PCH_USELESS ? KEEP_USELESS_MS : KEEP_UNUSED_MS);
        if (pch->state != PCH_MAKING && (too_many || too_large || too_old))
            pch_drop(pch);
    }
    if (store->by_key.count && !timer_running(store->sweeper))
        timer_start(store->sweeper, SWEEP_EVERY_MS);
}

static void on_sweep(void *store)
{
    trim(store);
}

void pch_store_init(struct pch_store *store, size_t limit)
{
    *store = (struct pch_store){.limit = limit, .sweeper = timer_new(on_sweep, store)};
    list_init(&store->by_use);
}

bool pch_is_in_scope(const struct pch *pch, uid_t scope)
{
    return pch->uid == scope || scope == SCOPE_SHARED;
}

void pch_store_clear(struct pch_store *store, uid_t scope)
{
    LIST_EACH (pch, struct pch, use, &store->by_use)
        if (pch_is_in_scope(pch, scope))
            pch_drop(pch);
}

void pch_store_close(struct pch_store *store)
{
    pch_store_clear(store, SCOPE_SHARED);
    table_free(&store->by_key);
    timer_free(store->sweeper);
}

struct pch *pch_find(struct pch_store *store, const struct digest *key)
{
    struct node *node = table_first(&store->by_key, digest_number(key));
    while (node && !digest_equal(&OWNER(node, struct pch, node)->key, key))
        node = table_next(node);
    return node ? OWNER(node, struct pch, node) : NULL;
}

struct pch *pch_add(struct pch_store *store, const struct digest *key, uid_t uid)
{
    if (store->by_key.count >= MOST_KNOWN || !timer_running(store->sweeper))
        trim(store);
    struct pch *pch = NEW(struct pch);
    *pch = (struct pch){
        .holders = 1, .store = store, .key = *key, .uid = uid, .used_at = loop_now(), .fd = -1};
    list_init(&pch->settled);
    list_append(&store->by_use, &pch->use);
    table_insert(&store->by_key, &pch->node, digest_number(key));
    if (!timer_running(store->sweeper))
        timer_start(store->sweeper, SWEEP_EVERY_MS);
    return pch;
}

int pch_open(struct pch *pch)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", pch->fd);
    pch->used_at = loop_now();
    if (!list_empty(&pch->use))
        list_move_to_end(&pch->store->by_use, &pch->use);
    return open(path, O_RDONLY | O_CLOEXEC);
}

bool pch_fill(struct pch *pch, int fd, size_t size, struct served *served, struct entry *entry)
{
    struct pch_store *store = pch->store;
    size_t bytes = size + served->bytes + entry_footprint(entry);
    if (bytes > store->limit)
        return false;
    arena_hold(served->arena);
    pch->served = served;
    pch->entry = entry_hold(entry);
    pch->fd = fd;
    store->bytes += pch->bytes = bytes;
    store->ready++;
    store->made++;
    list_move_to_end(&store->by_use, &pch->use);
    trim(store);
    return true;
}
