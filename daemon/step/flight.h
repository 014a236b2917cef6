/* A flight is one run of a job, and its passengers are the steps that wait for it.
 *
 * The first of them is its feeder. It serves the files for a worker (worker_flight.c), or runs the
 * job itself (client_flight.c). The last one to leave cancels the job. */
#pragma once

#include "daemon/files/served.h"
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

/* What flight.c shares with the two types of flight: a worker's, and a client's. */

enum {
    LOOK_EVERY_MS = 125 /* for a stall, once another passenger has joined */
};

struct flight_type {
    /* The flight is the first member of what this allocates. Only its own members are set. */
    struct flight *(*create)(struct service *service, const struct flight_plan *plan);
    /* No other node has the job. */
    void (*start)(struct flight *flight);
    /* The lookout's time is up. */
    void (*look)(struct flight *flight);
    bool (*is_stalled)(const struct flight *flight);
    /* Whether it has a result in hand, which is worth storing even with no passenger left. */
    bool (*is_landing)(const struct flight *flight);
    void (*lose_feeder)(struct flight *flight);
    void (*clear)(struct flight *flight);
};

extern const struct flight_type worker_flight, client_flight;

struct flight {
    const struct flight_type *type;
    struct service *service;
    struct digest key;
    struct node node;
    bool joinable; /* it is in the service's table */

    struct link passengers;
    const struct passenger *founder; /* NULL once it has left, or another has fed */
    struct tenant tenant;            /* the founder's */
    struct timer *lookout;

    size_t fed_bytes; /* of what its passengers have sent */
    size_t *payer;    /* the count of buffered bytes that they are in; or NULL */

    struct claimant claimant;
    struct lease *lease; /* or NULL */
};

static inline struct passenger *flight_feeder(const struct flight *flight)
{
    return LIST_FIRST(struct passenger, link, &flight->passengers);
}

static inline bool flight_is_shared(const struct flight *flight)
{
    return flight->passengers.next != flight->passengers.previous;
}

/* What it has been fed, now `more` bytes more, counts against the feeder's user. */
void flight_charge(struct flight *flight, size_t more);
/* Takes no more passengers, and tells this one to look again. */
void flight_send_away(struct passenger *passenger);
/* Keeps the entry in every tier, and gives up the lease. */
void flight_store(struct flight *flight, struct entry *entry);
/* Tells every passenger, and frees the flight. With `own_error`, only the founder hears the error.
 */
void flight_land(struct flight *flight, struct landing landing, bool own_error);
