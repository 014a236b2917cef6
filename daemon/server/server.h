/* Accepts connections, keeps each user within bounds, and drains when it is told to stop. */
#pragma once

#include "daemon/server/counters.h"
#include "daemon/server/listener.h"

struct user {
    struct link link;
    uid_t uid;
    size_t connections, buffered;
};

struct server {
    struct service *service;
    struct listener listener;
    struct watch *accepting; /* NULL once it is draining */
    int spare;               /* given up to turn a connection away when there are no descriptors */
    struct link users, connections;
    size_t connection_count, connection_limit;
    uint64_t last_connection;
    struct timer *timer; /* until it exits: for being idle, or at the end of a drain */
    struct counters counters;
    loop_callback *stopped;
    void *context;
};

/* Takes the listener. stopped(context) is called once a drain is over. */
void server_start(struct server *server, struct service *service, struct listener listener,
                  loop_callback *stopped, void *context);
/* Takes no more builds, and finishes those it has. Called a second time, it cancels them. */
void server_drain(struct server *server);
bool server_is_draining(const struct server *server);
/* For a connection that has been freed. */
void server_forget(struct server *server, struct user *user);
