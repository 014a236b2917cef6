/* A flight is one run of a job, and its passengers are the steps that wait for it.
 *
 * The first of them is its feeder. It serves the files for a worker (worker_flight.c), or runs the
 * job itself (client_flight.c). The last one to leave cancels the job. */
#pragma once

#include "daemon/files/ahead.h"
#include "daemon/step/service.h"

/* With neither an entry nor an error, the passenger should look again. */
struct landing {
    struct entry *entry;
    bool own; /* this passenger alone fed it, and need not check it */
    const struct error *error;
    const char *no_pch;  /* see pch_use_finished() */
    bool alone;          /* the others should not wait for each other again */
    bool fleet_has_news; /* it never ran, as another node had the job */
};

struct passenger {
    const struct origin *origin;
    void (*landed)(struct passenger *passenger, const struct landing *landing);
    struct flight *flight;
    struct link link;
    struct ask ask;
    struct ahead ahead;
};

/* False if no flight for `key` is under way. */
bool flight_join(struct service *service, const struct digest *key, struct passenger *passenger);

struct flight_plan {
    struct digest key;
    struct tenant owner; /* of its result */
    struct job *job;
    struct fork_server *server;
    bool shared;    /* others on this node may join it */
    bool leased;    /* it waits for another node that runs the same job */
    size_t offered; /* how many results the fleet had for it */
};

void flight_start(struct service *service, const struct flight_plan *plan,
                  struct passenger *founder);
/* Safe on a passenger who is not aboard. */
void flight_leave(struct passenger *passenger);
