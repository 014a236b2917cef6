/* What all steps share: the caches, the workers, the steps in flight, and the counts. */
#pragma once

#include "daemon/cache/disk.h"
#include "daemon/cache/memory_cache.h"
#include "daemon/files/check.h"
#include "daemon/fleet/fleet.h"
#include "daemon/pch/maker.h"
#include "daemon/toolkit/gpus.h"
#include "daemon/toolkit/uploads.h"

struct service {
    const struct config *config;
    struct toolkits toolkits;
    struct uploads uploads;
    struct pool pool;
    struct tasks tasks;
    struct gpus gpus;
    struct memory_cache memory;
    struct disk *disk;   /* or NULL */
    struct fleet *fleet; /* or NULL */
    struct stamps *stamps;
    struct pch_store pch;
    struct table flights;
    struct table lookups; /* on disk and in the fleet */
    uint64_t saved_us;
    size_t packings;     /* clients' results that other threads are making entries of */
    struct link quieter; /* the event of one of those ending, or a look-up */
    struct deferred closing;
};

/* Whether or not this fails, service_close() must follow. */
bool service_open(struct service *service, const struct config *config, struct error *error);
/* There must be no step left. The loop then runs on until the last task and worker have ended, and
 * the last result is stored. */
void service_close(struct service *service);

/* Who owns what the daemon itself makes for `tenant`. */
struct tenant service_owner(const struct service *service, const struct tenant *tenant);
/* Whether the tenant's results go to that tier. */
bool service_has_tier(const struct service *service, enum tier tier, const struct tenant *tenant);
/* Starts a look-up in `tier`, or joins the same one, and takes the fetch. False, with nothing done,
 * if there is no such tier. */
bool service_fetch(struct service *service, enum tier tier, struct fetch *fetch);
/* Keeps a result that came from `tier` in each nearer one that takes its kind, and one from a seed
 * in memory alone. True if it goes to the fleet. */
bool service_store(struct service *service, struct entry *entry, enum tier tier);
/* Whether a cache on this node is large enough for it. */
bool service_has_room(const struct service *service, const struct entry *entry);
/* Notes that a result was used. */
void service_touch(struct service *service, struct entry *entry);
/* Forgets a tenant's results on this node, and returns how many were in memory. */
size_t service_clear(struct service *service, const struct tenant *tenant);
