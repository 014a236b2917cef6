/* The fleet tier: results shared through Redis or Valkey, and leases that let one node compile for
 * all.
 *
 * A step's results are a hash, cupj:1:{KEY}, with a field for each manifest. A value is an HMAC and
 * the entry's body. Its lease is cupj:1:{KEY}:lease. The 1 is the format's version. */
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

/* These do nothing, and return false or NULL, while the store is out of use. */

/* Takes the fetch, and finishes it from the loop. */
bool fleet_get(struct fleet *fleet, struct fetch *fetch);
/* Also gives up this node's lease on the entry's key, in the same step. */
bool fleet_put(struct fleet *fleet, struct entry *entry);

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
