/* What each op does. */
#pragma once

#include "daemon/build/build.h"
#include "daemon/server/connection.h"
#include "daemon/server/decode.h"
#include "daemon/server/stats.h"
#include "daemon/server/tenants.h"

/* One request, from its whole message to its reply. What is large is decoded and encoded off the
 * loop. */

struct exchange {
    struct connection *connection;
    struct incoming *incoming;
    struct error *error; /* the message's */
    struct command command;

    /* Takes the exchange, once its command is decoded or its error is set. */
    void (*run)(struct exchange *exchange);
    void *context;

    /* For the op. */
    uint64_t began_at;
    struct build build; /* a program has only its origin */
    struct step step;   /* a program's */
    struct deferred deferred;
    struct buffer reply;
};

/* Takes the message. */
void exchange_begin(struct connection *connection, struct incoming *incoming,
                    void (*run)(struct exchange *exchange), void *context);

/* What the ops work on. */
struct ops {
    struct service *service;
    struct tenants tenants;
    const struct users *users;
    struct counters counters;
    bool stopping; /* no more builds are taken */
    void (*stop)(struct ops *ops);
};

/* An exchange's run(). Its context is a struct ops. */
void ops_run(struct exchange *exchange);
