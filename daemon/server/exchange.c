#include "daemon/server/exchange.h"

#include "daemon/server/reply.h"

void exchange_reply(struct exchange *exchange, struct buffer reply)
{
    connection_finish(exchange->connection, exchange->incoming, reply);
}

void exchange_fail(struct exchange *exchange)
{
    struct writer writer = reply_begin(exchange->incoming->id, exchange->error);
    exchange_reply(exchange, writer_finish(&writer));
}

static void on_reply_written(void *context)
{
    struct exchange *exchange = context;
    exchange_reply(exchange, buffer_move(&exchange->reply));
}

void exchange_reply_with(struct exchange *exchange, size_t size, loop_callback *write)
{
    exchange->incoming->cancel = NULL;
    if (connection_reserve(exchange->connection, exchange->incoming, size))
        loop_offload(size, write, on_reply_written, exchange);
    else
        exchange_fail(exchange);
}

static void cancel(void *context)
{
    struct exchange *exchange = context;
    defer_cancel(&exchange->deferred);
    build_cancel(&exchange->build);
    step_cancel(&exchange->step);
    exchange_reply(exchange, (struct buffer){0});
}

static void run_again(struct deferred *deferred)
{
    struct exchange *exchange = OWNER(deferred, struct exchange, deferred);
    exchange->run(exchange);
}

void exchange_wait(struct exchange *exchange, struct link *event)
{
    exchange->incoming->cancel = cancel;
    defer_until(event, &exchange->deferred, run_again);
}

void exchange_build(struct exchange *exchange)
{
    exchange->incoming->cancel = cancel;
    build_start(&exchange->build);
}

void exchange_step(struct exchange *exchange)
{
    exchange->incoming->cancel = cancel;
    step_start(&exchange->step);
}

static void decode(void *context)
{
    struct exchange *exchange = context;
    struct incoming *incoming = exchange->incoming;
    if (incoming->error.code == CODE_OK)
        decode_command(&incoming->message, incoming->arena, &exchange->command, &incoming->error);
    exchange->command.progress.size = incoming->bytes;
}

static void on_decoded(void *context)
{
    struct exchange *exchange = context;
    connection_decoded(exchange->connection);
    if (exchange->connection->closed)
        exchange_reply(exchange, (struct buffer){0});
    else
        exchange->run(exchange);
}

void exchange_begin(struct connection *connection, struct incoming *incoming,
                    void (*run)(struct exchange *exchange), void *context)
{
    struct exchange *exchange = arena_zeroed(incoming->arena, 1, sizeof *exchange);
    exchange->connection = connection;
    exchange->incoming = incoming;
    exchange->error = &incoming->error;
    exchange->run = run;
    exchange->context = context;
    exchange->began_at = loop_now();
    incoming->context = exchange;
    loop_offload(incoming->bytes, decode, on_decoded, exchange);
}
