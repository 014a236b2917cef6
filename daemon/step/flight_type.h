/* What flight.c shares with the two types of flight: a worker's, and a client's. */
#pragma once

#include "daemon/step/flight.h"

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
