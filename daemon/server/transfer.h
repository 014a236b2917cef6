/* The ops `export` and `import`, which move a tenant's results out of this node and into it. */
#pragma once

#include "daemon/step/service.h"

struct transfer {
    /* The caller sets these. */
    struct service *service;
    const struct origin *origin;
    struct error *error;
    void (*done)(struct transfer *transfer);

    bool has_more;    /* to export */
    uint64_t unnamed; /* at an export's end: results that an earlier release has stored */

    struct entry *entry; /* to import */
    struct fetch *fetch; /* or NULL */
};

/* Sends the results of one more key: first those on disk, and then those in memory. */
void transfer_export(struct transfer *transfer);
/* Is done once the entry is on disk, or in memory if the tenant has nothing on disk. The entry must
 * last until then. */
void transfer_import(struct transfer *transfer, struct entry *entry);
/* No callback follows. Safe on one that is done, or was never started. */
void transfer_cancel(struct transfer *transfer);
