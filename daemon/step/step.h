/* A step is one job on behalf of one request: the unit of caching, joining and scheduling.
 *
 * It tries each cached entry of its key against its client's files, nearest tier first. If none
 * holds, it joins the flight for that key, or starts one. */
#pragma once

#include "daemon/files/check.h"
#include "daemon/step/flight.h"

struct step {
    /* The caller sets these. */
    struct service *service;
    const struct origin *origin;
    struct fork_server *server;
    struct toolchain toolchain;
    struct job *job;
    /* With either, it neither waits for a flight nor has others wait. After a miss, one that only
     * looks is done with no entry and no error. One that only stores replaces what is there. */
    bool only_looks, only_stores;
    void (*done)(struct step *step);
    void *context;

    /* The result: an entry, which may tell of a failure, or else an error. Both go with the job. */
    struct entry *entry;
    const struct outcome *outcome; /* the entry's, with this source's own name in the log */
    const struct error *error;
    enum tier tier;
    const char *changed; /* for a miss, a file that ruled the nearest entry out; or NULL */
    const char *no_pch;  /* for a miss, why it had to parse many headers; or NULL */

    struct tenant owner;
    struct digest key, name, imported_key; /* see struct entry */
    size_t distance;                       /* of that entry */
    struct entries candidates;             /* tried in order */
    size_t tried;
    uint64_t seen;       /* the memory cache's serial at the last look */
    enum tier searched;  /* the farthest tier that it has looked in */
    struct fetch *fetch; /* or NULL */
    struct ask seed;
    struct check check;
    struct waiter waiter;
    size_t offered;           /* by the fleet, at the last look */
    unsigned flights, leases; /* that it has waited for in vain */
};

void step_start(struct step *step);
/* No callback follows. Safe on a step that is done, or was never started. */
void step_cancel(struct step *step);
