#include "client/lib/connection.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/lib/tenant.h"

#define READ_SIZE (64 * KIB)
#define KEPT_INPUT (1 * MIB)
#define PING_AFTER_MS 1000

/* Requests are numbered from 1, so the reply to this matches none. */
#define PING "{\"id\":0,\"op\":\"ping\"}\n"

struct connection *connection_open(const char *named, struct error *error)
{
    struct peer peer;
    if (!socket_connect(named, &peer, error))
        return NULL;
    struct stat status;
    struct connection *connection = malloc(sizeof *connection);
    if (!connection || fstat(peer.fd, &status) != 0) {
        free(connection);
        close(peer.fd);
        error_no_memory(error);
        return NULL;
    }
    *connection = (struct connection){
        .peer = peer, .pid = getpid(), .device = status.st_dev, .inode = status.st_ino};
    if (tenant_introduce(&peer, &connection->has_secret, error))
        return connection;
    connection_free(connection);
    return NULL;
}

/* Programs close descriptors that they did not open, and the number is then soon another file's. */
static bool holds_descriptor(const struct connection *connection)
{
    struct stat status;
    return fstat(connection->peer.fd, &status) == 0 && status.st_dev == connection->device &&
           status.st_ino == connection->inode;
}

bool connection_is_ours(const struct connection *connection)
{
    return connection->pid == getpid() && holds_descriptor(connection);
}

void connection_free(struct connection *connection)
{
    if (!connection)
        return;
    if (holds_descriptor(connection)) {
        /* close() alone would cancel nothing while a forked child has a copy. */
        if (connection->pid == getpid())
            shutdown(connection->peer.fd, SHUT_RDWR);
        close(connection->peer.fd);
    }
    message_free(&connection->message);
    buffer_free(&connection->input);
    buffer_free(&connection->output);
    free(connection);
}

bool connection_is_idle(const struct connection *connection)
{
    return !connection->refusing && !connection->ended && !connection_unsent(connection) &&
           connection->consumed == connection->input.size;
}

size_t connection_unsent(const struct connection *connection)
{
    return connection->output.size - connection->sent;
}

/* Whether any bytes went. */
static bool flush(struct connection *connection)
{
    ssize_t sent = send(connection->peer.fd, connection->output.data + connection->sent,
                        connection_unsent(connection), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent >= 0)
        connection->sent += (size_t)sent;
    else if (errno != EAGAIN && errno != EINTR && errno != ENOBUFS)
        connection->refusing = true;
    if (connection->refusing || !connection_unsent(connection)) {
        buffer_free(&connection->output);
        connection->sent = 0;
    }
    return sent > 0;
}

bool connection_send(struct connection *connection, struct buffer message, struct error *error)
{
    struct buffer *output = &connection->output;
    if (output->size == 0) {
        *output = message;
    } else {
        if (connection->sent >= connection_unsent(connection)) {
            buffer_drop_front(output, connection->sent);
            connection->sent = 0;
        }
        buffer_add_bytes(output, buffer_bytes(&message));
        output->failed |= message.failed;
        buffer_free(&message);
    }
    if (output->failed)
        return error_no_memory(error);
    flush(connection);
    return true;
}

static bool fill(struct connection *connection, int flags, bool *alive, struct error *error)
{
    struct buffer *input = &connection->input;
    buffer_drop_front(input, connection->consumed);
    connection->consumed = 0;
    if (input->size == 0 && input->capacity > KEPT_INPUT)
        buffer_free(input);
    char *end = buffer_reserve(input, READ_SIZE);
    if (!end)
        return error_no_memory(error);
    ssize_t got = recv(connection->peer.fd, end, input->capacity - input->size - 1, flags);
    if (got > 0)
        input->size += (size_t)got;
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        connection->ended = true;
    *alive |= got > 0;
    return true;
}

/* `alive` tells whether the daemon sent or took any bytes. */
static bool move_bytes(struct connection *connection, int milliseconds, bool *alive,
                       struct error *error)
{
    bool writing = connection_unsent(connection) > 0;
    *alive = false;
    /* The socket's own timeout is a tick, which saves a hit the call to poll(). */
    if (!writing && milliseconds == TICK_MS)
        return fill(connection, 0, alive, error);

    struct pollfd watch = {.fd = connection->peer.fd,
                           .events = writing ? POLLIN | POLLOUT : POLLIN};
    if (poll(&watch, 1, milliseconds) <= 0)
        return true;
    if (watch.revents & POLLOUT)
        *alive = flush(connection);
    return watch.revents == POLLOUT || fill(connection, MSG_DONTWAIT, alive, error);
}

/* A long compile is silent, and so is a daemon that has hung. A ping tells them apart. */
static bool bear_silence(struct connection *connection, int64_t waited_ms, int patience_ms,
                         struct error *error)
{
    /* A wait much longer than a tick means that this process was stopped, not the daemon. */
    connection->silent_ms += waited_ms < 2L * TICK_MS ? waited_ms : 2L * TICK_MS;
    if (connection->pinged)
        return connection->silent_ms < patience_ms ||
               error_set(error, CODE_UNAVAILABLE, "the daemon has been silent for %d ms",
                         patience_ms);
    if (connection->silent_ms < PING_AFTER_MS && connection->silent_ms < patience_ms / 3)
        return true;
    struct buffer ping = {0};
    buffer_add_text(&ping, PING);
    connection->pinged = true;
    return connection_send(connection, ping, error);
}

bool connection_await(struct connection *connection, int milliseconds, int patience_ms,
                      struct error *error)
{
    int64_t start = clock_ms();
    bool alive;
    if (!move_bytes(connection, milliseconds, &alive, error))
        return false;
    if (!alive)
        return connection->ended ||
               bear_silence(connection, clock_ms() - start, patience_ms, error);
    connection->silent_ms = 0;
    connection->pinged = false;
    return true;
}

static bool take_message(struct connection *connection, struct message *message, struct bytes *line,
                         struct error *error)
{
    struct bytes input = bytes_after(buffer_bytes(&connection->input), connection->consumed);
    struct message *next = &connection->message;
    message->json = NULL;
    if (!next->json) {
        struct bytes unseen = bytes_after(input, connection->line_size);
        const char *newline = memchr(unseen.data, '\n', unseen.size);
        connection->line_size = newline ? (size_t)(newline - input.data) : input.size;
        if (!newline)
            return true;
        if (!message_parse(next, (struct bytes){input.data, connection->line_size}, error))
            return error_nonsense(error, "a line that is not a JSON object");
    }
    size_t blobs_at = connection->line_size + 1;
    if (input.size - blobs_at < next->blob_size)
        return true;

    *line = (struct bytes){input.data, connection->line_size};
    *message = *next;
    message->blobs = input.data + blobs_at;
    connection->consumed += blobs_at + next->blob_size;
    connection->line_size = 0;
    next->json = NULL;
    return true;
}

/* If the secret is refused, the results would not be its tenant's. */
bool connection_receive(struct connection *connection, struct message *message, struct bytes *line,
                        struct error *error)
{
    if (!take_message(connection, message, line, error))
        return false;
    if (strcmp(json_text(message->json, "id"), TENANT_ID) != 0)
        return true;
    const cJSON *refusal = connection->has_secret ? json_member(message->json, "error") : NULL;
    if (refusal)
        error_set(error, CODE_DENIED, "the daemon refuses $" TENANT_VARIABLE ": %s",
                  json_text(refusal, "message"));
    message_free(message);
    return !refusal && take_message(connection, message, line, error);
}
