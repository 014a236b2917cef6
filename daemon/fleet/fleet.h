/* The fleet tier: results shared through Redis or Valkey, and leases that let one node compile for
 * all.
 *
 * A step's results are a hash, cupj:1:{KEY}, with a field for each manifest. A value is an HMAC and
 * the entry's body. For a large body it is an HMAC and a reference: the body's own HMAC, and its
 * size in 8 bytes. The body is then in the strings cupj:1:part:HMAC:0 and so on. The step's lease
 * is cupj:1:{KEY}:lease. The 1 is the format's version. */
#pragma once

#include "daemon/base/config.h"
#include "daemon/cache/entry.h"
#include "proto/protocol.h"

struct fleet;

struct fleet_status {
    const char *problem; /* or NULL */
    uint64_t uploads, rejected, errors, waits;
};

/* Fails only for flags that cannot work. */
struct fleet *fleet_open(const struct config *config, struct error *error);
/* The loop runs on until the uploads are done. Takes NULL. */
void fleet_close(struct fleet *fleet);
struct fleet_status fleet_status(const struct fleet *fleet);

enum {
    SHARD_ADDRESS_SIZE = 272
};

/* One server of the store, and how a round trip to it went. */
struct shard {
    char address[SHARD_ADDRESS_SIZE];
    unsigned slots;    /* of STORE_SLOTS */
    char problem[256]; /* or "" */
};

typedef void survey_callback(void *context, const struct shard *shards, size_t count);
/* The callback follows within seconds. The fleet must stay open until then. */
void fleet_survey(struct fleet *fleet, survey_callback *callback, void *context);

/* While the store is out of use, these find nothing, store nothing and hold nobody up. */

/* Takes the fetch, and finishes it from the loop. */
void fleet_get(struct fleet *fleet, struct fetch *fetch);
/* Also gives up this node's lease on the entry's key, in the same step. */
void fleet_put(struct fleet *fleet, struct entry *entry);

struct lease;

enum claim {
    CLAIM_RUN,       /* the lease is ours, or cannot be had in good time */
    CLAIM_LOOK_AGAIN /* another node has finished, or has let go */
};

struct claimant {
    /* Called once, from the loop. */
    void (*decided)(struct claimant *claimant, enum claim claim);
    /* While this says no, the lease is not renewed. */
    bool (*is_progressing)(struct claimant *claimant);
};

/* `offered` is how many results the store had at the last look. */
struct lease *fleet_claim(struct fleet *fleet, const struct digest *key, size_t offered,
                          struct claimant *claimant);
/* No callback follows. With `uploading`, fleet_put() gives it up. Takes NULL. */
void fleet_release(struct lease *lease, bool uploading);
