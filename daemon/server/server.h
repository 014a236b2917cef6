/* Accepts connections, keeps each user within bounds, and drains when it is told to stop. */
#pragma once

#include "daemon/server/listener.h"
#include "daemon/server/ops.h"

struct server {
    struct ops ops;
    struct users users;
    struct link connections;
    struct listener listener;
    struct watch *accepting; /* NULL once it is draining */
    int spare;               /* given up to turn a connection away when there are no descriptors */
    struct timer *timer;     /* until it exits: for being idle, or at the end of a drain */
    struct timer *upkeep;    /* of the listener's files */
    loop_callback *stopped;
    void *context;
};

/* Takes the listener. stopped(context) is called once a drain is over. */
void server_start(struct server *server, struct service *service, struct listener listener,
                  loop_callback *stopped, void *context);
/* Takes no more builds, and finishes those it has. Called a second time, it cancels them. */
void server_drain(struct server *server);
