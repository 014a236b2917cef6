/* A tenant is who owns a result. Limits go by its uid instead, since secrets cost nothing to make.
 */
#pragma once

#include <sys/types.h>

#include "daemon/base/digest.h"
#include "proto/protocol.h"

struct tenant {
    enum tenant_kind kind;
    uid_t uid;        /* of the client at hand; no part of who it is */
    uint64_t number;  /* stands for it in tables and on disk. A user's is its uid */
    struct digest id; /* for all but a user */
};

struct tenant tenant_of_user(uid_t uid);
struct tenant tenant_of_secret(uid_t uid, struct bytes secret);
/* A container or a connection that is like no other, on any node and at any time. */
struct tenant tenant_new(enum tenant_kind kind, uid_t uid);
/* Under --share-users, it owns all that the daemon itself has made. */
struct tenant tenant_of_everybody(uid_t uid);

bool tenant_is_everybody(const struct tenant *tenant);
bool tenant_equal(const struct tenant *a, const struct tenant *b);
void tenant_hash(const struct tenant *tenant, struct hasher *hasher);
