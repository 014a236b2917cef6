#include "daemon/step/service.h"

#include <stdlib.h>

bool service_open(struct service *service, const struct config *config, struct error *error)
{
    *service = (struct service){.config = config, .stamps = stamps_new()};
    list_init(&service->quieter);
    memory_cache_init(&service->memory, config->memory_size);
    if (config->cache_dir)
        service->disk = disk_open(config->cache_dir, config->cache_size);
    pool_init(&service->pool, config);
    tasks_init(&service->tasks, &service->pool);
    pch_store_init(&service->pch, config->pch_size);
    bool opened = toolkits_open(&service->toolkits, config, error);
    uploads_open(&service->uploads, &service->pool, &service->toolkits.changed);
    gpus_open(&service->gpus, &service->tasks, &service->toolkits);
    return opened && (!config->remote || (service->fleet = fleet_open(config, error)));
}

static void on_no_task_left(struct deferred *deferred)
{
    struct service *service = OWNER(deferred, struct service, closing);
    if (service->packings || service->lookups.count) {
        defer_until(&service->quieter, deferred, on_no_task_left);
        return;
    }
    pch_store_close(&service->pch);
    pool_close(&service->pool);
    uploads_close(&service->uploads);
    toolkits_close(&service->toolkits);
    fleet_close(service->fleet);
    disk_close(service->disk);
    memory_cache_close(&service->memory);
    free(service->stamps);
    table_free(&service->flights);
    table_free(&service->lookups);
}

void service_close(struct service *service)
{
    service->pch.limit = 0; /* so that no other is begun */
    struct tenant everybody = tenant_of_everybody(0);
    pch_stop_makers(&service->pch, &everybody);
    gpus_close(&service->gpus);
    tasks_await_none(&service->tasks, &service->closing, on_no_task_left);
}

struct tenant service_owner(const struct service *service, const struct tenant *tenant)
{
    return service->config->share_users ? tenant_of_everybody(tenant->uid) : *tenant;
}

/* A container is on one node, and a connection's results are hardly asked for again. */
bool service_has_tier(const struct service *service, enum tier tier, const struct tenant *tenant)
{
    if (tier == TIER_REMOTE)
        return service->fleet && (tenant->kind == TENANT_USER || tenant->kind == TENANT_SECRET);
    return tier == TIER_DISK && service->disk && tenant->kind != TENANT_CONNECTION;
}

/* A job's ranks ask for a result together. It may be large, so it is read once for them all. */
struct lookup {
    struct node node;
    struct service *service;
    struct digest what;
    struct link fetches;
};

static void on_looked_up(struct fetch *own)
{
    struct lookup *lookup = own->context;
    table_remove(&lookup->service->lookups, &lookup->node);
    LIST_EACH (fetch, struct fetch, link, &lookup->fetches) {
        fetch->offered = own->offered;
        for (size_t i = 0; i < own->found.count; i++)
            entries_add(&fetch->found, entry_hold(own->found.items[i]));
        fetch_finish(fetch);
    }
    defer_announce(&lookup->service->quieter);
    free(lookup);
}

/* NULL if the disk has stalled. */
static struct lookup *lookup_start(struct service *service, enum tier tier,
                                   const struct digest *what, const struct fetch *fetch)
{
    struct lookup *lookup = NEW(struct lookup);
    struct fetch *own = NEW(struct fetch);
    *lookup = (struct lookup){.service = service, .what = *what};
    *own = *fetch;
    own->done = on_looked_up;
    own->context = lookup;
    if (tier == TIER_REMOTE) {
        fleet_get(service->fleet, own);
    } else if (!disk_get(service->disk, own)) {
        free(own);
        free(lookup);
        return NULL;
    }
    list_init(&lookup->fetches);
    table_insert(&service->lookups, &lookup->node, digest_number(what));
    return lookup;
}

bool service_fetch(struct service *service, enum tier tier, struct fetch *fetch)
{
    if (!service_has_tier(service, tier, &fetch->tenant))
        return false;
    /* Tenants have the same key under --share-users, but the disk also gives each its imports. */
    struct digest what =
        tier == TIER_DISK ? imported_key(&fetch->key, &fetch->importer) : fetch->key;
    struct node *node = table_first(&service->lookups, digest_number(&what));
    while (node && !digest_equal(&OWNER(node, struct lookup, node)->what, &what))
        node = table_next(node);
    struct lookup *lookup =
        node ? OWNER(node, struct lookup, node) : lookup_start(service, tier, &what, fetch);
    if (lookup)
        list_append(&lookup->fetches, &fetch->link);
    return lookup;
}

bool service_store(struct service *service, struct entry *entry, enum tier tier)
{
    enum code code = entry->outcome.code;
    bool repeatable = code == CODE_OK || code == CODE_COMPILE_FAILED || code == CODE_LINK_FAILED ||
                      code == CODE_BAD_REQUEST;
    if (!repeatable || entry->outcome.flags & OUTCOME_VOLATILE || entry->is_stored)
        return false;
    entry->is_stored = true;
    memory_cache_put(&service->memory, entry);
    if (code == CODE_OK && tier >= TIER_REMOTE &&
        service_has_tier(service, TIER_DISK, &entry->tenant))
        disk_put(service->disk, entry);
    bool is_shared = code == CODE_OK && tier > TIER_REMOTE &&
                     service_has_tier(service, TIER_REMOTE, &entry->tenant);
    if (is_shared)
        fleet_put(service->fleet, entry);
    return is_shared;
}

bool service_has_room(const struct service *service, const struct entry *entry)
{
    size_t on_disk =
        service_has_tier(service, TIER_DISK, &entry->tenant) ? service->config->cache_size : 0;
    return entry_footprint(entry) <= service->memory.limit || entry_footprint(entry) <= on_disk;
}

void service_touch(struct service *service, struct entry *entry)
{
    memory_cache_touch(&service->memory, entry);
    if (service->disk && entry->outcome.code == CODE_OK)
        disk_touch(service->disk, entry);
}

size_t service_clear(struct service *service, const struct tenant *tenant)
{
    if (service->disk)
        disk_clear(service->disk, tenant);
    pch_stop_makers(&service->pch, tenant);
    pch_store_clear(&service->pch, tenant);
    return memory_cache_clear(&service->memory, tenant);
}
