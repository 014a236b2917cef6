#include "daemon/server/exchange.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/server/ops.h"
#include "daemon/server/reply.h"

/* What a request costs besides its own bytes. */
#define EXCHANGE_BYTES (16 * KIB)
#define SMALL_BYTES (64 * KIB)

static void add_cost(struct exchange *exchange, size_t bytes)
{
    exchange->cost += bytes;
    exchange->connection->exchange_bytes += bytes;
}

static void finish(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    connection->exchange_bytes -= exchange->cost;
    list_remove(&exchange->link);
    arena_release(exchange->arena);
    connection_update(connection);
}

void exchange_reply(struct exchange *exchange, struct buffer reply)
{
    channel_send(&exchange->connection->channel, reply);
    finish(exchange);
}

void exchange_fail(struct exchange *exchange)
{
    struct writer writer = reply_begin(exchange->id, &exchange->error);
    if (exchange->command.op == OP_BUILD && server_is_draining(exchange->connection->server))
        writer_bool(&writer, "stopping", true);
    exchange_reply(exchange, writer_finish(&writer));
}

static void on_reply_written(void *context)
{
    struct exchange *exchange = context;
    exchange_reply(exchange, buffer_move(&exchange->reply));
}

bool exchange_reserve(struct exchange *exchange, size_t size)
{
    if (size > SMALL_BYTES && !connection_has_room(exchange->connection, size, &exchange->error)) {
        exchange_fail(exchange);
        return false;
    }
    add_cost(exchange, size);
    return true;
}

void exchange_reply_with(struct exchange *exchange, size_t size, loop_callback *write)
{
    if (!exchange_reserve(exchange, size))
        return;
    exchange->state = EXCHANGE_ELSEWHERE;
    loop_offload(size, write, on_reply_written, exchange);
}

static void on_wake(struct waiter *waiter)
{
    ops_run(OWNER(waiter, struct exchange, waiter));
}

void exchange_wait(struct exchange *exchange)
{
    exchange->state = EXCHANGE_WAITING;
    exchange->waiter.wake = on_wake;
    toolkits_wait(&exchange->connection->server->service->toolkits, &exchange->waiter);
}

void exchange_cancel(struct exchange *exchange)
{
    if (exchange->state == EXCHANGE_BUILDING)
        build_cancel(&exchange->build);
    else if (exchange->state == EXCHANGE_WAITING)
        list_remove(&exchange->waiter.link);
    if (exchange->state != EXCHANGE_ELSEWHERE)
        finish(exchange);
}

static struct bytes take(struct exchange *exchange, size_t size)
{
    struct channel *channel = &exchange->connection->channel;
    struct bytes taken = {channel_input(channel).data, size};
    if (size <= SMALL_BYTES) {
        taken.data = arena_text(exchange->arena, taken);
        channel_consume(channel, size);
    } else {
        arena_own(exchange->arena, free, channel_take(channel, size, &taken).data);
    }
    exchange->bytes += size;
    add_cost(exchange, size);
    return taken;
}

static void decode(void *context)
{
    struct exchange *exchange = context;
    decode_command(&exchange->message, exchange->arena, &exchange->command, &exchange->error);
}

static void refuse(struct exchange *exchange)
{
    int op = decode_op(&exchange->message);
    /* The ask that a bad answer was meant for cannot be told, and must not wait for ever. */
    if (op == OP_ANSWER)
        caller_mute(&exchange->connection->caller);
    else if (op == OP_BUILD)
        counters_add_refusal(&exchange->connection->server->counters, &exchange->connection->caller,
                             &exchange->error);
    exchange_fail(exchange);
}

static void on_decoded(void *context)
{
    struct exchange *exchange = context;
    struct connection *connection = exchange->connection;
    if (connection->closed)
        finish(exchange);
    else if (exchange->error.code != CODE_OK)
        refuse(exchange);
    else
        ops_run(exchange);
    connection->decoding--;
    connection_update(connection);
}

void exchange_run(struct exchange *exchange)
{
    exchange->state = EXCHANGE_ELSEWHERE;
    if (exchange->error.code != CODE_OK) {
        refuse(exchange);
        return;
    }
    if (exchange->message.blob_size)
        exchange->message.blobs = take(exchange, exchange->message.blob_size).data;
    exchange->connection->decoding++;
    loop_offload(exchange->bytes, decode, on_decoded, exchange);
}

bool exchange_may_be_refused(const struct exchange *exchange)
{
    if (exchange->connection->user->buffered + exchange->message.blob_size <
        LIMIT_BUFFERED_BYTES / 2)
        return false;
    return decode_op(&exchange->message) == OP_BUILD ||
           exchange->bytes + exchange->message.blob_size > SMALL_BYTES;
}

/* cJSON's many small allocations come from the arena of the exchange that this thread parses. */
static _Thread_local struct arena *json_arena;

static void *json_allocate(size_t size)
{
    return arena_take(json_arena, size);
}

static void json_keep(void *memory)
{
    (void)memory;
}

void exchange_set_up(void)
{
    cJSON_InitHooks(&(cJSON_Hooks){json_allocate, json_keep});
}

static void parse(void *context)
{
    struct exchange *exchange = context;
    json_arena = exchange->arena;
    if (json_check_line((char *)exchange->line.data, &exchange->line.size, exchange->id,
                        &exchange->error))
        message_parse(&exchange->message, exchange->line, &exchange->error);
}

static void on_parsed(void *context)
{
    struct exchange *exchange = context;
    exchange->state = EXCHANGE_ARRIVING;
    if (exchange->connection->closed)
        finish(exchange);
    else
        connection_update(exchange->connection);
}

void exchange_begin(struct connection *connection, size_t size, bool newline)
{
    struct arena *arena = arena_new();
    struct exchange *exchange = arena_zeroed(arena, 1, sizeof *exchange);
    exchange->connection = connection;
    exchange->arena = arena;
    exchange->began_ns = uv_hrtime();

    list_append(&connection->exchanges, &exchange->link);
    connection->arriving = exchange;

    exchange->line = (struct bytes){take(exchange, size + newline).data, size};
    exchange->bytes = size;
    add_cost(exchange, EXCHANGE_BYTES + size); /* cJSON copies the strings */
    /* Parsing is some eight times slower than hashing. */
    loop_offload(8 * size, parse, on_parsed, exchange);
}
