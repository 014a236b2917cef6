#include "daemon/server/connection.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "daemon/server/exchange.h"
#include "daemon/server/reply.h"

/* With this much unread, a client's further requests wait until it reads. */
#define BACKLOG_BYTES (4 * MIB)

static void charge(struct connection *connection)
{
    size_t bytes = channel_input(&connection->channel).size + connection->channel.queued +
                   connection->exchange_bytes;
    connection->user->buffered += bytes - connection->charged;
    connection->charged = bytes;
}

bool connection_has_room(struct connection *connection, size_t extra, struct error *error)
{
    charge(connection);
    if (connection->user->buffered + extra <= LIMIT_BUFFERED_BYTES)
        return true;
    error_limit(error, CODE_BUSY, "this user's unanswered requests and unread replies",
                LIMIT_BUFFERED_BYTES);
    return error_hint(error, "read the replies, or send fewer requests at once");
}

static void go_deaf(struct connection *connection, const struct error *error)
{
    struct writer writer = reply_begin("null", error);
    channel_send(&connection->channel, writer_finish(&writer));
    connection->deaf = true;
}

static bool is_blank(struct bytes line)
{
    return line.size == 0 || (line.size == 1 && line.data[0] == '\r');
}

/* These three return whether they got anywhere. */
static bool take_line(struct connection *connection)
{
    struct channel *channel = &connection->channel;
    struct bytes input = channel_input(channel);
    const char *end =
        memchr(input.data + connection->searched, '\n', input.size - connection->searched);
    struct bytes line = {input.data, end ? (size_t)(end - input.data) : input.size};
    struct error error;
    if (line.size > LIMIT_LINE_BYTES) {
        error_limit(&error, CODE_TOO_LARGE, "the JSON line", LIMIT_LINE_BYTES);
        error_hint(&error, "send large inputs as raw blobs: {\"bytes\":N}");
        go_deaf(connection, &error);
        return true;
    }
    if (!end && !(channel->ended && line.size)) {
        connection->searched = input.size;
        if (input.size > BACKLOG_BYTES / 64 && !connection_has_room(connection, 0, &error))
            go_deaf(connection, &error);
        return connection->deaf;
    }
    connection->searched = 0;
    if (is_blank(line))
        channel_consume(channel, line.size + (end != NULL));
    else
        exchange_begin(connection, line.size, end != NULL);
    return true;
}

static bool take_blobs(struct connection *connection)
{
    struct exchange *exchange = connection->arriving;
    if (exchange->state != EXCHANGE_ARRIVING)
        return false;
    struct error *error = &exchange->error;
    size_t size = exchange->message.blob_size, have = channel_input(&connection->channel).size;
    if (error->code == CODE_OK && exchange->bytes + size > LIMIT_REQUEST_BYTES)
        error_limit(error, CODE_TOO_LARGE, "the request", LIMIT_REQUEST_BYTES);
    if (error->code == CODE_OK && have < size && connection->channel.ended)
        error_set(error, CODE_BAD_REQUEST, "the connection ended after %zu of the %zu raw bytes",
                  have, size);
    if (error->code == CODE_OK && exchange_may_be_refused(exchange))
        connection_has_room(connection, have < size ? size - have : 0, error);
    if (error->code == CODE_OK && have < size)
        return false;
    connection->arriving = NULL;
    connection->skipping = error->code == CODE_OK ? 0 : size;
    exchange_run(exchange);
    return true;
}

static bool skip(struct connection *connection)
{
    size_t size = channel_input(&connection->channel).size;
    if (!connection->deaf) {
        size = size < connection->skipping ? size : connection->skipping;
        connection->skipping -= size;
    }
    channel_consume(&connection->channel, size);
    return size > 0;
}

static bool take_input(struct connection *connection)
{
    if (connection->deaf || connection->skipping)
        return skip(connection);
    if (connection->arriving)
        return take_blobs(connection);
    return connection->channel.queued < BACKLOG_BYTES && take_line(connection);
}

static void shut(struct connection *connection)
{
    if (connection->closed)
        return;
    connection->closed = true;
    connection->arriving = NULL;
    list_remove(&connection->link);
    channel_close(&connection->channel);
    /* Newest first: cancelling a running job would otherwise start the next, only to kill it.
     * Cancelling one can also finish another. */
    struct link left;
    list_take_over(&left, &connection->exchanges);
    while (!list_empty(&left)) {
        struct exchange *exchange = OWNER(left.previous, struct exchange, link);
        list_move_to_end(&connection->exchanges, &exchange->link);
        exchange_cancel(exchange);
    }
}

/* The loop reports a close as a half-close first, and only on its next turn as a hang-up. */
static bool has_hung_up(const struct channel *channel)
{
    struct pollfd peer = {.fd = channel->fd};
    return channel->ended && poll(&peer, 1, 0) == 1 && peer.revents & POLLHUP;
}

static void serve(struct connection *connection)
{
    struct channel *channel = &connection->channel;
    while (take_input(connection))
        continue;
    bool parsing = connection->arriving && connection->arriving->state != EXCHANGE_ARRIVING;
    channel_pause(channel, parsing || (channel->queued >= BACKLOG_BYTES && !connection->deaf));
    bool silent = connection->deaf ||
                  (channel->ended && !connection->arriving && !channel_input(channel).size);
    if (silent && !list_empty(&connection->exchanges) && has_hung_up(channel)) {
        shut(connection);
        return;
    }
    if (silent && !connection->decoding)
        caller_mute(&connection->caller);
    if (silent && list_empty(&connection->exchanges) && !channel->queued) {
        /* Closing on a client that still writes would cost it the error that it has not read. */
        shutdown(channel->fd, SHUT_WR);
        if (channel->ended)
            shut(connection);
    }
}

void connection_update(struct connection *connection)
{
    if (connection->busy)
        return;
    connection->busy = true;
    if (connection->channel.broken)
        shut(connection);
    else
        serve(connection);
    connection->busy = false;
    charge(connection);
    if (connection->closed && list_empty(&connection->exchanges) && !connection->decoding) {
        server_forget(connection->server, connection->user);
        free(connection);
    }
}

void connection_close(struct connection *connection)
{
    connection->channel.broken = true;
    connection_update(connection);
}

void connection_drain(struct connection *connection, uint64_t patience_ms)
{
    bool has_builds =
        !list_empty(&connection->exchanges) &&
        connection->exchanges.next != (connection->arriving ? &connection->arriving->link : NULL);
    bool owes = connection->channel.queued || !list_empty(&connection->caller.asks);
    if (owes ? loop_now() - connection->active_at > patience_ms : !has_builds)
        connection_close(connection);
}

static void on_channel(void *context)
{
    struct connection *connection = context;
    connection->active_at = loop_now();
    connection_update(connection);
}

static void send_ask(struct caller *caller, struct buffer message)
{
    struct connection *connection = OWNER(caller, struct connection, caller);
    connection->active_at = loop_now();
    channel_send(&connection->channel, message);
}

void connection_open(struct server *server, struct user *user, int fd, pid_t pid)
{
    struct connection *connection = NEW(struct connection);
    connection->server = server;
    connection->user = user;
    connection->caller = (struct caller){
        .uid = user->uid, .pid = pid, .connection = ++server->last_connection, .send = send_ask};
    list_init(&connection->caller.asks);
    list_init(&connection->exchanges);
    list_append(&server->connections, &connection->link);
    channel_open(&connection->channel, fd, on_channel, connection);
}
