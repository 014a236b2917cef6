/* Accepts connections, keeps each user within bounds, and drains when it is told to stop. */
#pragma once

#include "daemon/server/listener.h"
#include "daemon/server/ops.h"

struct server_events {
    loop_callback *draining;
    loop_callback *stopped; /* the drain is over */
};

struct server {
    struct ops ops;
    struct link users, connections;
    struct listener listener;
    struct watch *accepting; /* NULL once it is draining */
    int spare;               /* given up to turn a connection away when there are no descriptors */
    struct timer *timer;     /* until it exits: for being idle, or at the end of a drain */
    struct timer *upkeep;    /* of the listener's files */
    uint64_t awaited_at;     /* since when a client waits for the successor, or 0 */
    bool handed_back;        /* the builds that were left, for that client's sake */
    const struct server_events *events;
    void *context;
};

/* Takes the listener. */
void server_start(struct server *server, struct service *service, struct listener listener,
                  const struct server_events *events, void *context);
/* Takes no more builds, and finishes those it has. If that would hold up a client who waits for the
 * successor, it hands them back to be sent again. Called a second time, it cancels them. */
void server_drain(struct server *server);
/* During and after a drain: whether a client has waited for the successor as long as it should. */
bool server_is_overdue(struct server *server);
