#include "daemon/server/transfer.h"

#include <stdlib.h>

void transfer_cancel(struct transfer *transfer)
{
    fetch_cancel(&transfer->fetch);
}

static void fail(struct transfer *transfer, const char *what)
{
    const char *problem = disk_status(transfer->service->disk)->problem;
    error_set(transfer->error, *problem ? CODE_UNAVAILABLE : CODE_TOO_LARGE,
              "the cache on disk %s (%s)", what, *problem ? problem : "it is over --cache-size");
    transfer->done(transfer);
}

/* False if the disk is stalled. */
static bool start_fetch(struct transfer *transfer, struct fetch wanted)
{
    struct fetch *fetch = NEW(struct fetch);
    *fetch = wanted;
    fetch->tenant = transfer->origin->client->tenant;
    fetch->context = transfer;
    if (disk_get(transfer->service->disk, transfer->fetch = fetch))
        return true;
    transfer->fetch = NULL;
    free(fetch);
    return false;
}

static void export_from_memory(struct transfer *transfer)
{
    struct client *client = transfer->origin->client;
    const struct entry *entry = memory_cache_next(&transfer->service->memory, &client->tenant,
                                                  &client->exported.key, client->exported.serial);
    if (entry) {
        client_send_result(transfer->origin, entry);
        client->exported.key = entry->key;
        client->exported.serial = entry->serial;
    } else {
        transfer->unnamed = client->exported.unnamed;
        client->exported = (struct export_place){0};
    }
    transfer->has_more = entry;
    transfer->done(transfer);
}

static void on_next(struct fetch *fetch)
{
    struct transfer *transfer = fetch->context;
    struct export_place *place = &transfer->origin->client->exported;
    transfer->fetch = NULL;
    if (!fetch->is_answered) {
        fail(transfer, "cannot be read");
        return;
    }
    for (size_t i = 0; i < fetch->found.count; i++)
        client_send_result(transfer->origin, fetch->found.items[i]);
    place->is_past_disk = digest_equal(&place->key, &fetch->key);
    place->key = fetch->key;
    place->unnamed = fetch->unnamed;
    transfer->has_more = true;
    transfer->done(transfer);
}

void transfer_export(struct transfer *transfer)
{
    const struct client *client = transfer->origin->client;
    struct fetch next = {.key = client->exported.key, .takes_next = true, .done = on_next};
    if (client->exported.is_past_disk ||
        !service_has_tier(transfer->service, TIER_DISK, &client->tenant))
        export_from_memory(transfer);
    else if (!start_fetch(transfer, next))
        fail(transfer, "cannot be read");
}

static void on_read_back(struct fetch *fetch)
{
    struct transfer *transfer = fetch->context;
    transfer->fetch = NULL;
    for (size_t i = 0; i < fetch->found.count; i++) {
        if (bytes_equal(fetch->found.items[i]->body, transfer->entry->body)) {
            transfer->done(transfer);
            return;
        }
    }
    fail(transfer, "has not taken it");
}

void transfer_import(struct transfer *transfer, struct entry *entry)
{
    struct service *service = transfer->service;
    entry_adopt(transfer->entry = entry, &transfer->origin->client->tenant);
    if (!service_has_tier(service, TIER_DISK, &entry->tenant)) {
        if (entry_footprint(entry) > service->memory.limit)
            error_set(transfer->error, CODE_TOO_LARGE, "it is over the daemon's --memory-size");
        memory_cache_put(&service->memory, entry);
        transfer->done(transfer);
        return;
    }
    memory_cache_drop(&service->memory, &entry->key); /* which would hide it */
    disk_put(service->disk, entry);
    if (!start_fetch(transfer, (struct fetch){.key = entry->key, .done = on_read_back}))
        fail(transfer, "has not taken it");
}
