/* What the two halves of the fleet tier share. */
#pragma once

#include "daemon/cache/fleet.h"
#include "daemon/cache/redis.h"

#define FLEET_FORMAT "cupj:1"

struct fleet {
    unsigned holders;
    const struct config *config;
    struct fleet_settings settings;
    struct redis *redis;
    char token[33]; /* marks this daemon's leases */
    char signer[9]; /* of the secret, so that nodes with another do not overwrite our entries */
    struct fleet_status status;
};

/* The braces keep both on one shard, behind a proxy that has shards. */
struct names {
    char results[sizeof FLEET_FORMAT ":{}" + DIGEST_HEX_SIZE];
    char lease[sizeof FLEET_FORMAT ":{}:lease" + DIGEST_HEX_SIZE];
};

struct names fleet_names(const struct digest *key);
/* Runs a Lua script, with KEYS = {results, lease} and ARGV = {token, first, second}. */
bool fleet_run(struct fleet *fleet, const char *script, const struct digest *key,
               struct bytes first, struct bytes second, redis_callback *callback, void *context);
