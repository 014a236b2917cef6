/* Remembers which content went with which stamp, so that a client sends each file once.
 *
 * It is kept per tenant, even under --share-users: a stamp is only that tenant's word. */
#pragma once

#include "daemon/base/tenant.h"
#include "proto/stamp.h"

struct stamps;

struct stamps *stamps_new(void);
void stamps_free(struct stamps *stamps);
void stamps_put(struct stamps *stamps, const struct tenant *tenant, uint64_t connection,
                const struct stamp *stamp, const struct digest *digest);
/* NULL if the content is not known. */
const struct digest *stamps_get(struct stamps *stamps, const struct tenant *tenant,
                                uint64_t connection, const struct stamp *stamp);
