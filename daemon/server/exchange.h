/* One request, from its whole message to its reply. What is large is decoded and encoded off the
 * loop. */
#pragma once

#include "daemon/build/build.h"
#include "daemon/server/connection.h"
#include "daemon/server/decode.h"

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

/* Each of these takes the exchange. */
void exchange_reply(struct exchange *exchange, struct buffer reply);
/* Replies with its error. */
void exchange_fail(struct exchange *exchange);
/* Runs write(exchange), off the loop if `size` is large, and sends the exchange's `reply`. */
void exchange_reply_with(struct exchange *exchange, size_t size, loop_callback *write);
/* Runs it again after `event`. */
void exchange_wait(struct exchange *exchange, struct link *event);
/* Starts its build, which is set up. */
void exchange_build(struct exchange *exchange);
/* Likewise for its step. */
void exchange_step(struct exchange *exchange);
