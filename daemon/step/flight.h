/* A flight is one run of a job, and its waiters are the steps that wait for it.
 *
 * The first of them is its leader. It serves the files for a worker (worker_flight.c), or runs the
 * job itself (client_flight.c). The last one to leave cancels the job. */
#pragma once

#include "daemon/files/served.h"
#include "daemon/step/service.h"

/* With neither an entry nor an error, the waiter should look again. */
struct flight_result {
    struct entry *entry;
    bool own; /* this waiter alone led it, and need not check it */
    const struct error *error;
    const char *no_pch;  /* see pch_use_finished() */
    bool alone;          /* the others should not wait for each other again */
    bool fleet_has_news; /* it never ran, as another node had the job */
};

struct waiter {
    const struct origin *origin;
    void (*ended)(struct waiter *waiter, const struct flight_result *result);
    struct flight *flight;
    struct link link;
    struct ask ask;
    struct prefetch prefetch;
};

/* False if no flight for `key` is under way. */
bool flight_join(struct service *service, const struct digest *key, struct waiter *waiter);

struct flight_plan {
    struct digest key, name;
    struct tenant owner; /* of its result */
    struct job *job;
    struct fork_server *server;
    bool shared;    /* others on this node may join it */
    bool leased;    /* it waits for another node that runs the same job */
    size_t offered; /* how many results the fleet had for it */
};

void flight_start(struct service *service, const struct flight_plan *plan,
                  struct waiter *initiator);
/* Safe on a waiter that is in no flight. */
void flight_leave(struct waiter *waiter);

/* What flight.c shares with the two types of flight: a worker's, and a client's. */

enum {
    LOOK_EVERY_MS = 125 /* for a stall, once another waiter has joined */
};

struct flight_type {
    /* The flight is the first member of what this allocates. Only its own members are set. */
    struct flight *(*create)(struct service *service, const struct flight_plan *plan);
    /* No other node has the job. */
    void (*start)(struct flight *flight);
    /* The stall_timer's time is up. */
    void (*look)(struct flight *flight);
    bool (*is_stalled)(const struct flight *flight);
    /* Whether it has a result in hand, which is worth storing even with no waiter left. */
    bool (*has_result)(const struct flight *flight);
    void (*lose_leader)(struct flight *flight);
    void (*clear)(struct flight *flight);
};

extern const struct flight_type worker_flight, client_flight;

struct flight {
    const struct flight_type *type;
    struct service *service;
    struct digest key, name;
    struct node node;
    bool joinable; /* it is in the service's table */

    struct link waiters;
    const struct waiter *initiator; /* NULL once it has left, or another has led */
    struct tenant tenant;           /* the initiator's */
    struct timer *stall_timer;

    size_t held_bytes; /* of what its waiters have sent */
    size_t *payer;     /* the count of buffered bytes that they are in; or NULL */

    struct claimant claimant;
    struct lease *lease; /* or NULL */
};

static inline struct waiter *flight_leader(const struct flight *flight)
{
    return LIST_FIRST(struct waiter, link, &flight->waiters);
}

static inline bool flight_is_shared(const struct flight *flight)
{
    return flight->waiters.next != flight->waiters.previous;
}

/* What its clients have sent, now `more` bytes more, counts against the leader's user. */
void flight_charge(struct flight *flight, size_t more);
/* Takes no more waiters, and tells this one to look again. */
void flight_dismiss(struct waiter *waiter);
/* Keeps the entry in every tier, and gives up the lease. */
void flight_store(struct flight *flight, struct entry *entry);
/* Tells every waiter, and frees the flight. With `own_error`, only the initiator hears the error.
 */
void flight_finish(struct flight *flight, struct flight_result result, bool own_error);
