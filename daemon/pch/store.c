#include "daemon/pch/store.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/strings.h"

enum {
    MOST_KNOWN = 1024, /* in any state; each that is ready holds a descriptor */
    MOST_MEMBERS = 64, /* each compile tries all of a family */
    MINUTE_MS = 60 * 1000,
    KEEP_UNUSED_MS = 60 * MINUTE_MS,
    KEEP_USELESS_MS = MINUTE_MS, /* the user may have mended the header */
    REMEMBER_MS = 10 * MINUTE_MS /* a debt, or a pin */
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
    buffer_free(&pch->kept);
    free(pch->flaw);
    free(pch);
}

static void leave_family(struct pch *pch)
{
    struct pch_family *family = pch->family;
    pch->family = NULL;
    list_remove(&pch->in_family);
    if (--family->member_count)
        return;
    table_remove(&pch->store->families, &family->node);
    buffer_free(&family->first);
    buffer_free(&family->pinned);
    free(family);
}

void pch_drop(struct pch *pch)
{
    struct pch_store *store = pch->store;
    assert(pch->state != PCH_MAKING);
    if (!pch->family)
        return;
    leave_family(pch);
    list_remove(&pch->in_store);
    store->count--;
    store->ready -= pch->state == PCH_READY;
    store->bytes -= pch->bytes;
    pch_release(pch);
}

/* Being ready counts as a minute of recency, and so does each use, up to a point. */
static uint64_t worth(const struct pch *pch)
{
    unsigned minutes = (pch->state == PCH_READY) + (pch->uses < 10 ? pch->uses : 10);
    return pch->used_at + (uint64_t)minutes * MINUTE_MS;
}

/* NULL if all is within bounds, or if only `kept` and those in the making could go. */
static struct pch *next_to_leave(struct pch_store *store, const struct pch *kept)
{
    bool too_many = store->count > MOST_KNOWN, too_large = store->bytes > store->limit,
         crowded = kept->family->member_count > MOST_MEMBERS;
    if (!too_many && !too_large && !crowded)
        return NULL;
    struct pch *least = NULL;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): one that was dropped has left the list
    LIST_EACH (pch, struct pch, in_store, &store->all) {
        bool helps =
            too_many || (too_large && pch->bytes) || (crowded && pch->family == kept->family);
        if (helps && pch != kept && pch->state != PCH_MAKING &&
            (!least || worth(pch) < worth(least)))
            least = pch;
    }
    return least;
}

static void make_room(struct pch_store *store, const struct pch *kept)
{
    for (struct pch *least; (least = next_to_leave(store, kept));)
        pch_drop(least);
}

static void on_sweep(void *context)
{
    struct pch_store *store = context;
    LIST_EACH (pch, struct pch, in_store, &store->all)
        if (pch->state != PCH_MAKING &&
            loop_now() - pch->used_at >
                (pch->state == PCH_USELESS ? KEEP_USELESS_MS : KEEP_UNUSED_MS))
            pch_drop(pch);
    if (store->count)
        timer_start(store->sweeper, MINUTE_MS);
}

void pch_store_init(struct pch_store *store, size_t limit)
{
    *store = (struct pch_store){.limit = limit, .sweeper = timer_new(on_sweep, store)};
    list_init(&store->all);
}

bool pch_is_of(const struct pch *pch, const struct tenant *tenant)
{
    return tenant_equal(&pch->tenant, tenant) || tenant_is_everybody(tenant);
}

void pch_store_clear(struct pch_store *store, const struct tenant *tenant)
{
    LIST_EACH (pch, struct pch, in_store, &store->all)
        if (pch_is_of(pch, tenant))
            pch_drop(pch);
    for (struct pch_debt *debt = store->debts; debt < store->debts + COUNT(store->debts); debt++)
        if (debt->uid == tenant->uid || tenant_is_everybody(tenant))
            debt->serial = 0;
}

void pch_store_close(struct pch_store *store)
{
    struct tenant everybody = tenant_of_everybody(0);
    pch_store_clear(store, &everybody);
    table_free(&store->families);
    timer_free(store->sweeper);
}

struct pch_family *pch_family_find(struct pch_store *store, const struct digest *key)
{
    struct node *node = table_first(&store->families, digest_number(key));
    while (node && !digest_equal(&OWNER(node, struct pch_family, node)->key, key))
        node = table_next(node);
    return node ? OWNER(node, struct pch_family, node) : NULL;
}

static bool has_pins(const struct pch_family *family)
{
    return loop_now() - family->pinned_at < REMEMBER_MS;
}

void pch_family_pin(struct pch_family *family, const char *name)
{
    if (!has_pins(family))
        family->pinned.size = 0;
    family->pinned_at = loop_now();
    if (pch_family_pins(family, name))
        return;
    name_set_add(&family->pinned, bytes_of(name));
    name_set_sort(&family->pinned);
}

bool pch_family_pins(const struct pch_family *family, const char *name)
{
    return has_pins(family) && name_set_has(buffer_bytes(&family->pinned), bytes_of(name));
}

void pch_family_forget(struct pch_family *family)
{
    family->pinned.size = 0;
    family->is_wary = false;
}

struct pch *pch_add(struct pch_store *store, const struct digest *family_key,
                    const struct tenant *tenant)
{
    struct pch_family *family = pch_family_find(store, family_key);
    if (!family) {
        family = NEW(struct pch_family);
        family->key = *family_key;
        list_init(&family->members);
        table_insert(&store->families, &family->node, digest_number(family_key));
    }
    struct pch *pch = NEW(struct pch);
    *pch = (struct pch){.holders = 1,
                        .store = store,
                        .family = family,
                        .tenant = *tenant,
                        .used_at = loop_now(),
                        .fd = -1};
    list_init(&pch->settled);
    list_append(&store->all, &pch->in_store);
    list_append(&family->members, &pch->in_family);
    store->count++;
    family->member_count++;
    make_room(store, pch);
    if (!timer_running(store->sweeper))
        timer_start(store->sweeper, MINUTE_MS);
    return pch;
}

/* Compiles in progress may still hold what was ready, so a new member takes its place. */
void pch_give_up(struct pch *pch, const char *flaw)
{
    if (!pch->family)
        return;
    struct digest family = pch->family->key, key = pch->key;
    struct buffer kept = buffer_move(&pch->kept);
    struct pch_store *store = pch->store;
    struct tenant tenant = pch->tenant;
    pch_drop(pch);
    struct pch *note = pch_add(store, &family, &tenant);
    note->state = PCH_USELESS;
    note->key = key;
    note->kept = kept;
    note->flaw = memory_text(bytes_of(flaw));
}

bool pch_has_looked_up(const struct pch *pch, const char *name)
{
    struct bytes names = pch->entry->outcome.image;
    return !names.size || name_set_has(names, bytes_of(name));
}

bool pch_needs(const struct pch *pch, const char *name)
{
    return name_set_has(buffer_bytes(&pch->kept), bytes_of(name)) ||
           (pch->state == PCH_READY ? pch_has_looked_up(pch, name)
                                    : pch_family_pins(pch->family, name));
}

static struct pch_debt *debt_of(const struct pch *pch)
{
    return &pch->store->debts[pch->serial % COUNT(pch->store->debts)];
}

void pch_owe(struct pch *pch)
{
    pch->serial = ++pch->store->last_serial;
    *debt_of(pch) = (struct pch_debt){pch->serial, loop_now(), pch->tenant.uid};
}

void pch_forgive(const struct pch *pch)
{
    if (debt_of(pch)->serial == pch->serial)
        debt_of(pch)->serial = 0;
}

static bool is_owed(const struct pch_debt *debt, uid_t uid)
{
    return debt->serial && debt->uid == uid && loop_now() - debt->since < REMEMBER_MS;
}

void pch_count_use(struct pch *pch)
{
    struct pch_store *store = pch->store;
    store->uses++;
    pch->uses++;
    /* Its own debt comes first in this order. */
    for (size_t i = 0; i < COUNT(store->debts); i++) {
        struct pch_debt *debt = &store->debts[(pch->serial + i) % COUNT(store->debts)];
        if (is_owed(debt, pch->tenant.uid)) {
            debt->serial = 0;
            return;
        }
    }
}

unsigned pch_count_debts(const struct pch_store *store, uid_t uid)
{
    unsigned count = 0;
    for (const struct pch_debt *debt = store->debts; debt < store->debts + COUNT(store->debts);
         debt++)
        count += is_owed(debt, uid);
    return count;
}

int pch_open(struct pch *pch)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", pch->fd);
    pch->used_at = loop_now();
    return open(path, O_RDONLY | O_CLOEXEC);
}

bool pch_fill(struct pch *pch, int fd, size_t size, struct served *served, struct entry *entry)
{
    struct pch_store *store = pch->store;
    size_t bytes = size + served->bytes + entry_footprint(entry);
    if (!size || bytes > store->limit)
        return false;
    arena_hold(served->arena);
    pch->served = served;
    pch->entry = entry_hold(entry);
    pch->fd = fd;
    store->bytes += pch->bytes = bytes;
    store->ready++;
    store->made++;
    make_room(store, pch);
    return true;
}
