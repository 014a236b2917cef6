#include "daemon/base/tenant.h"

#include "daemon/base/memory.h"

#define NO_UID ((uid_t)-1)
#define KIND_SHIFT 60

struct tenant tenant_of_user(uid_t uid)
{
    return (struct tenant){TENANT_USER, uid, .number = uid};
}

static struct tenant with_id(enum tenant_kind kind, uid_t uid, struct digest id)
{
    uint64_t number = (uint64_t)kind << KIND_SHIFT | digest_number(&id) >> (64 - KIND_SHIFT);
    return (struct tenant){kind, uid, number, id};
}

struct tenant tenant_of_secret(uid_t uid, struct bytes secret)
{
    return with_id(TENANT_SECRET, uid, digest_of(secret));
}

struct tenant tenant_new(enum tenant_kind kind, uid_t uid)
{
    struct digest id;
    memory_randomize(&id, sizeof id);
    return with_id(kind, uid, id);
}

struct tenant tenant_of_everybody(uid_t uid)
{
    return (struct tenant){TENANT_USER, uid, .number = NO_UID};
}

bool tenant_is_everybody(const struct tenant *tenant)
{
    return tenant->number == NO_UID;
}

bool tenant_equal(const struct tenant *a, const struct tenant *b)
{
    return a->number == b->number && digest_equal(&a->id, &b->id);
}

void tenant_hash(const struct tenant *tenant, struct hasher *hasher)
{
    hasher_number(hasher, tenant->number);
    if (tenant->kind != TENANT_USER)
        hasher_digest(hasher, &tenant->id);
}
