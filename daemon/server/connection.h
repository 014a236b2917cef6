/* One client's connection: cuts its input into messages, and sends what is said to it. */
#pragma once

#include "daemon/base/channel.h"
#include "daemon/files/client.h"
#include "daemon/server/json_check.h"
#include "proto/message.h"

/* What each connected user holds of the daemon's descriptors and memory. */
struct user {
    struct link link;
    uid_t uid;
    size_t connections, buffered;
    size_t programs; /* its `program` requests that have no reply yet */
};

/* One message from a client, from its first byte until it has been dealt with. */
struct incoming {
    struct link link;    /* in its connection's list */
    struct arena *arena; /* it lies in this, and a task may keep that for longer */
    size_t bytes;        /* of the message */
    size_t cost;         /* in memory, roughly */
    uint64_t began_ns;
    bool is_program; /* it counts among its user's */

    struct bytes line;
    char id[JSON_ID_SIZE];
    struct message message;
    struct error error;

    /* Ends the work on it, if its connection closes. NULL while that cannot be done, as when
     * another thread has it. */
    loop_callback *cancel;
    void *context;
};

/* Once, before the first message. */
void incoming_set_up(void);

enum reading {
    READING_LINE,
    READING_PARSE, /* waits until `arriving` is parsed, which tells how many raw bytes follow */
    READING_BLOBS,
    READING_SKIP, /* passes over the raw bytes of a message that was refused */
    /* Set after an over-long line. Nothing more is read, since the next message's start is unknown.
     */
    READING_NOTHING
};

struct connection;

struct connection_events {
    /* A whole message, or one with an error. connection_finish() must follow. */
    void (*arrived)(void *context, struct connection *connection, struct incoming *incoming);
    /* The connection has been freed. */
    void (*gone)(void *context, struct user *user);
};

struct connection {
    struct link link; /* the server's, while it is open */
    const struct connection_events *events;
    void *context;
    struct user *user;
    struct client client;
    struct channel channel;
    struct deferred update;
    bool closed;
    bool has_begun; /* an op has run, so its tenant is settled */
    int namespace;  /* the PID namespace that the client has shown, until then; or -1 */
    uint64_t active_at;

    enum reading reading;
    struct incoming *arriving; /* or NULL */
    size_t searched;           /* input that is known to have no newline */
    size_t skipping;           /* raw bytes still to pass over */

    struct link messages; /* those not yet finished, which keep the connection alive */
    size_t message_bytes;
    size_t undecoded; /* of those, the ones that may yet turn out to be answers */
    size_t charged;   /* its part of the user's buffered bytes */
};

/* Takes `fd`. An ask fails if it has no answer after `patience_ms`. */
struct connection *connection_open(int fd, struct user *user, pid_t pid, uint64_t patience_ms,
                                   const struct connection_events *events, void *context);
/* Cancels its requests. */
void connection_close(struct connection *connection);
/* Closes it if it has no request in hand, or has let the daemon wait for `patience_ms`. */
void connection_drain(struct connection *connection, uint64_t patience_ms);
/* Cancels its requests, and tells the client to send each again on a new connection. */
void connection_hand_back(struct connection *connection);

/* For each message that has arrived: first, once it has been decoded or refused. */
void connection_decoded(struct connection *connection);
/* Counts `size` more bytes against its user. False, with the message's error set, if there is no
 * room. */
bool connection_reserve(struct connection *connection, struct incoming *incoming, size_t size);
/* Takes and sends the reply, which may be empty, and frees the message. */
void connection_finish(struct connection *connection, struct incoming *incoming,
                       struct buffer reply);
