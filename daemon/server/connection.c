#include "daemon/server/connection.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "daemon/base/descriptor.h"
#include "daemon/server/decode.h"
#include "daemon/server/reply.h"
#include "daemon/server/tenants.h"

/* A message of this size is copied, and is never refused for want of room. */
#define SMALL_MESSAGE_BYTES (64 * KIB)

/* What a request costs besides its own bytes. */
#define OVERHEAD_BYTES (16 * KIB)

/* cJSON's many small allocations come from the arena of the message that this thread parses. */
static _Thread_local struct arena *json_arena;

static void *json_allocate(size_t size)
{
    return arena_take(json_arena, size);
}

static void json_keep(void *memory)
{
    (void)memory;
}

void incoming_set_up(void)
{
    cJSON_InitHooks(&(cJSON_Hooks){json_allocate, json_keep});
}

static const char *take(struct incoming *incoming, struct channel *channel, size_t size)
{
    struct bytes taken = {channel_input(channel).data, size};
    if (size <= SMALL_MESSAGE_BYTES) {
        taken.data = arena_text(incoming->arena, taken);
        channel_consume(channel, size);
    } else {
        arena_own(incoming->arena, free, channel_take(channel, size, &taken).data);
    }
    return taken.data;
}

/* Takes a line of `size` bytes from the channel's input. */
static struct incoming *incoming_new(struct channel *channel, size_t size, bool newline)
{
    struct arena *arena = arena_new();
    struct incoming *incoming = arena_zeroed(arena, 1, sizeof *incoming);
    incoming->arena = arena;
    incoming->began_ns = uv_hrtime();
    incoming->line = (struct bytes){take(incoming, channel, size + newline), size};
    incoming->bytes = size;
    incoming->cost = OVERHEAD_BYTES + 2 * size; /* cJSON copies the strings */
    return incoming;
}

/* With this much unread, a client's further requests wait until it reads. */
#define BACKLOG_BYTES (4 * MIB)

static void update(struct deferred *deferred);

static void charge(struct connection *connection)
{
    size_t bytes = channel_input(&connection->channel).size + connection->channel.queued +
                   connection->message_bytes;
    connection->user->buffered += bytes - connection->charged;
    connection->charged = bytes;
}

static bool has_room(struct connection *connection, size_t extra, struct error *error)
{
    charge(connection);
    if (connection->user->buffered + extra <= LIMIT_BUFFERED_BYTES)
        return true;
    error_limit(error, CODE_BUSY, "this user's unanswered requests and unread replies",
                LIMIT_BUFFERED_BYTES);
    return error_hint(error, "read the replies, or send fewer requests at once");
}

static void add_cost(struct connection *connection, struct incoming *incoming, size_t size)
{
    incoming->cost += size;
    connection->message_bytes += size;
}

bool connection_reserve(struct connection *connection, struct incoming *incoming, size_t size)
{
    if (size > SMALL_MESSAGE_BYTES && !has_room(connection, size, &incoming->error))
        return false;
    add_cost(connection, incoming, size);
    return true;
}

void connection_finish(struct connection *connection, struct incoming *incoming,
                       struct buffer reply)
{
    if (reply.size || reply.failed)
        channel_send(&connection->channel, reply);
    connection->message_bytes -= incoming->cost;
    connection->user->programs -= incoming->is_program;
    list_remove(&incoming->link);
    arena_release(incoming->arena);
    defer(&connection->update, update);
}

void connection_decoded(struct connection *connection)
{
    connection->undecoded--;
    defer(&connection->update, update);
}

static void stop_reading(struct connection *connection, const struct error *error)
{
    channel_send(&connection->channel, reply_failure("null", error));
    connection->reading = READING_NOTHING;
}

static void drop_arriving(void *context)
{
    struct connection *connection = context;
    connection_finish(connection, connection->arriving, (struct buffer){0});
    connection->arriving = NULL;
}

/* Sets `id`, and `message` or `error`. May run off the loop. */
static void parse(void *context)
{
    const struct connection *connection = context;
    struct incoming *incoming = connection->arriving;
    json_arena = incoming->arena;
    if (json_check_line((char *)incoming->line.data, &incoming->line.size, incoming->id,
                        &incoming->error))
        message_parse(&incoming->message, incoming->line, &incoming->error);
}

static void on_parsed(void *context)
{
    struct connection *connection = context;
    connection->reading = READING_BLOBS;
    connection->arriving->cancel = drop_arriving;
    connection->arriving->context = connection;
    if (connection->closed)
        drop_arriving(connection);
    else
        update(&connection->update);
}

static bool is_blank(struct bytes line)
{
    return line.size == 0 || (line.size == 1 && line.data[0] == '\r');
}

/* Each take_*() returns whether it got anywhere. */
static bool take_line(struct connection *connection)
{
    struct channel *channel = &connection->channel;
    struct bytes input = channel_input(channel);
    if (!input.size || channel->queued >= BACKLOG_BYTES)
        return false;
    const char *end =
        memchr(input.data + connection->searched, '\n', input.size - connection->searched);
    struct bytes line = {input.data, end ? (size_t)(end - input.data) : input.size};
    struct error error;
    if (line.size > LIMIT_LINE_BYTES) {
        error_limit(&error, CODE_TOO_LARGE, "the JSON line", LIMIT_LINE_BYTES);
        error_hint(&error, "send large inputs as raw blobs: {\"bytes\":N}");
        stop_reading(connection, &error);
        return true;
    }
    if (!end && !channel->ended) {
        connection->searched = input.size;
        if (input.size <= SMALL_MESSAGE_BYTES || has_room(connection, 0, &error))
            return false;
        stop_reading(connection, &error);
        return true;
    }
    connection->searched = 0;
    if (is_blank(line)) {
        channel_consume(channel, line.size + (end != NULL));
        return true;
    }
    struct incoming *incoming = connection->arriving =
        incoming_new(channel, line.size, end != NULL);
    list_append(&connection->messages, &incoming->link);
    connection->message_bytes += incoming->cost;
    connection->reading = READING_PARSE;
    /* Parsing is some eight times slower than hashing. */
    loop_offload(8 * line.size, parse, on_parsed, connection);
    return true;
}

/* What lets other requests finish, such as an answer, is not refused for want of room. */
static bool may_be_refused(const struct connection *connection, const struct incoming *incoming)
{
    size_t size = incoming->message.blob_size;
    if (connection->user->buffered + size < LIMIT_BUFFERED_BYTES / 2)
        return false;
    int op = decode_op(&incoming->message);
    return op == OP_BUILD || op == OP_PROGRAM || incoming->bytes + size > SMALL_MESSAGE_BYTES;
}

static bool take_blobs(struct connection *connection)
{
    struct incoming *incoming = connection->arriving;
    struct error *error = &incoming->error;
    size_t size = incoming->message.blob_size, have = channel_input(&connection->channel).size;
    if (error->code == CODE_OK && incoming->bytes + size > LIMIT_REQUEST_BYTES)
        error_limit(error, CODE_TOO_LARGE, "the request", LIMIT_REQUEST_BYTES);
    if (error->code == CODE_OK && have < size && connection->channel.ended)
        error_set(error, CODE_BAD_REQUEST, "the connection ended after %zu of the %zu raw bytes",
                  have, size);
    if (error->code == CODE_OK && may_be_refused(connection, incoming))
        has_room(connection, have < size ? size - have : 0, error);
    if (error->code == CODE_OK && have < size)
        return false;

    if (error->code != CODE_OK) {
        connection->skipping = size;
    } else if (size) {
        incoming->message.blobs = take(incoming, &connection->channel, size);
        incoming->bytes += size;
        add_cost(connection, incoming, size);
    }
    connection->reading = connection->skipping ? READING_SKIP : READING_LINE;
    connection->arriving = NULL;
    connection->undecoded++;
    incoming->cancel = NULL;
    connection->events->arrived(connection->context, connection, incoming);
    return true;
}

static bool take_input(struct connection *connection)
{
    size_t size = channel_input(&connection->channel).size;
    switch (connection->reading) {
    case READING_LINE:
        return take_line(connection);
    case READING_PARSE:
        return false;
    case READING_BLOBS:
        return take_blobs(connection);
    case READING_SKIP:
        size = size < connection->skipping ? size : connection->skipping;
        connection->skipping -= size;
        connection->reading = connection->skipping ? READING_SKIP : READING_LINE;
        break;
    case READING_NOTHING:
        break;
    }
    channel_consume(&connection->channel, size);
    return size > 0;
}

void connection_close(struct connection *connection)
{
    if (connection->closed)
        return;
    connection->closed = true;
    list_remove(&connection->link);
    channel_close(&connection->channel);
    defer_announce(&connection->client.gone);
    LIST_EACH (incoming, struct incoming, link, &connection->messages)
        if (incoming->cancel)
            incoming->cancel(incoming->context);
    defer(&connection->update, update);
}

static void serve(struct connection *connection)
{
    struct channel *channel = &connection->channel;
    while (take_input(connection))
        continue;
    bool given_up = connection->reading == READING_NOTHING;
    bool behind =
        connection->reading == READING_PARSE && channel_input(channel).size >= BACKLOG_BYTES;
    channel_pause(channel, behind || (channel->queued >= BACKLOG_BYTES && !given_up));

    bool more_may_come =
        !given_up && (!channel->ended || connection->arriving || channel_input(channel).size);
    if (more_may_come)
        return;
    if (!list_empty(&connection->messages)) {
        if (channel_has_hung_up(channel))
            connection_close(connection);
        else if (!connection->undecoded)
            client_give_up(&connection->client);
    } else if (!channel->queued) {
        /* Closing on a client that still writes would cost it the error that it has not read. */
        shutdown(channel->fd, SHUT_WR);
        if (channel->ended)
            connection_close(connection);
    }
}

/* The only place where a connection is freed. */
static void update(struct deferred *deferred)
{
    struct connection *connection = OWNER(deferred, struct connection, update);
    if (connection->channel.broken)
        connection_close(connection);
    else
        serve(connection);
    charge(connection);
    if (!connection->closed || !list_empty(&connection->messages))
        return;
    defer_cancel(&connection->update);
    client_clear(&connection->client);
    descriptor_close(&connection->namespace);
    connection->events->gone(connection->context, connection->user);
    free(connection);
}

void connection_drain(struct connection *connection, uint64_t patience_ms)
{
    const struct incoming *first = LIST_FIRST(struct incoming, link, &connection->messages);
    bool has_builds = first && first != connection->arriving;
    bool owes = connection->channel.queued || !list_empty(&connection->client.asks);
    if (owes ? loop_now() - connection->active_at > patience_ms : !has_builds)
        connection_close(connection);
}

void connection_hand_back(struct connection *connection)
{
    static const struct error error = {CODE_UNAVAILABLE,
                                       "the daemon is stopping, and others wait for its successor",
                                       "send the request again on a new connection"};
    LIST_EACH (incoming, struct incoming, link, &connection->messages) {
        if (!incoming->cancel || incoming == connection->arriving)
            continue;
        channel_send(&connection->channel, reply_stopping(incoming->id, &error));
        incoming->cancel(incoming->context);
    }
}

static void on_channel(void *context)
{
    struct connection *connection = context;
    int passed = connection->channel.passed;
    connection->channel.passed = -1;
    if (passed >= 0 && tenants_is_namespace(passed))
        connection->namespace = passed;
    else if (passed >= 0)
        descriptor_discard(passed);
    connection->active_at = loop_now();
    update(&connection->update);
}

static void send_ask(struct client *client, struct buffer message)
{
    struct connection *connection = OWNER(client, struct connection, client);
    connection->active_at = loop_now();
    channel_send(&connection->channel, message);
}

struct connection *connection_open(int fd, struct user *user, pid_t pid, uint64_t patience_ms,
                                   const struct connection_events *events, void *context)
{
    static uint64_t last_number;
    struct connection *connection = NEW(struct connection);
    connection->events = events;
    connection->context = context;
    connection->user = user;
    connection->client = (struct client){.tenant.uid = user->uid,
                                         .pid = pid,
                                         .connection = ++last_number,
                                         .send = send_ask,
                                         .buffered = &user->buffered,
                                         .patience_ms = patience_ms};
    list_init(&connection->client.asks);
    list_init(&connection->client.gone);
    list_init(&connection->messages);
    channel_open(&connection->channel, fd, on_channel, connection);
    connection->channel.takes_descriptor = true;
    connection->namespace = -1;
    return connection;
}
