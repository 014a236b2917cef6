/* One client's connection: cuts its input into messages, and sends what is said to it. */
#pragma once

#include "daemon/base/channel.h"
#include "daemon/files/caller.h"
#include "daemon/server/server.h"

struct connection {
    struct link link; /* in the server's list, while it is open */
    struct server *server;
    struct user *user;
    struct caller caller;
    struct channel channel;
    struct link exchanges; /* the requests that have no reply yet; they keep the connection alive */
    size_t exchange_bytes;
    size_t decoding; /* exchanges that another thread decodes; one may be an answer */
    size_t charged;  /* its part of the user's buffered bytes */

    struct exchange *arriving; /* its line has come, and not yet its blobs */
    size_t searched;           /* input that is known to have no newline */
    size_t skipping;           /* bytes still to come of a message that was refused */
    bool deaf;                 /* it cannot find the next message */
    bool busy;                 /* inside connection_update() */
    bool closed;
    uint64_t active_at;
};

/* Takes `fd`. */
void connection_open(struct server *server, struct user *user, int fd, pid_t pid);
/* Cancels its requests. */
void connection_close(struct connection *connection);
/* Closes it if it has no request in hand, or has let the daemon wait for `patience_ms`. */
void connection_drain(struct connection *connection, uint64_t patience_ms);
/* Goes on after an exchange has moved. It may free the connection. */
void connection_update(struct connection *connection);
/* Whether its user may have `extra` more bytes buffered. */
bool connection_has_room(struct connection *connection, size_t extra, struct error *error);
