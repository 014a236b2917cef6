/* One message, from its arrival to its reply. What is large is parsed, hashed and encoded off the
 * loop. */
#pragma once

#include "daemon/server/connection.h"
#include "daemon/server/decode.h"
#include "proto/json_check.h"

enum exchange_state {
    EXCHANGE_ELSEWHERE, /* another thread may have it */
    EXCHANGE_ARRIVING,
    EXCHANGE_BUILDING,
    EXCHANGE_WAITING /* for a toolkit or the GPUs */
};

struct exchange {
    struct link link;
    struct connection *connection;
    struct arena *arena; /* the exchange lies in it, and a flight may keep it for longer */
    enum exchange_state state;
    size_t bytes; /* of the message */
    size_t cost;  /* in memory, roughly */
    uint64_t began_ns;

    char id[JSON_ID_SIZE];
    struct bytes line;
    struct message message;
    struct error error;
    struct command command;
    struct build build;
    struct waiter waiter;
    struct buffer reply;
};

/* Once, before the first exchange. */
void exchange_set_up(void);
/* Takes a line of `size` bytes from the connection's input, and becomes its arriving exchange. */
void exchange_begin(struct connection *connection, size_t size, bool newline);
/* Whether it may be refused for want of room. What lets other requests finish may not. */
bool exchange_may_be_refused(const struct exchange *exchange);
/* Takes the blobs and runs the command; or if the exchange has an error, replies with that. */
void exchange_run(struct exchange *exchange);
/* For a connection that has closed. */
void exchange_cancel(struct exchange *exchange);

/* Counts `size` more bytes against its user. If there is no room, it fails the exchange and returns
 * false. */
bool exchange_reserve(struct exchange *exchange, size_t size);

/* For ops. Each of these takes the exchange. */
void exchange_reply(struct exchange *exchange, struct buffer reply);
void exchange_fail(struct exchange *exchange);
/* Runs write(exchange), off the loop if `size` is large, and sends the exchange's `reply`. */
void exchange_reply_with(struct exchange *exchange, size_t size, loop_callback *write);
/* Runs the op again when a toolkit or the GPUs have changed. */
void exchange_wait(struct exchange *exchange);
