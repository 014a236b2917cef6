#include "daemon/server/ops.h"

#include <string.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "daemon/server/decode.h"
#include "daemon/server/reply.h"
#include "daemon/server/transfer.h"

/* One request, from its whole message to its reply. */
struct exchange {
    struct ops *ops;
    struct service *service;
    struct connection *connection;
    struct incoming *incoming;
    struct error *error; /* the message's */
    struct command command;

    uint64_t began_at;
    struct build build; /* a program or a transfer has only its origin */
    struct step step;   /* a program's */
    struct transfer transfer;
    struct deferred deferred;
    struct buffer reply;
};

static void run(struct deferred *deferred);

/* Each of these takes the exchange. */
static void exchange_reply(struct exchange *exchange, struct buffer reply)
{
    connection_finish(exchange->connection, exchange->incoming, reply);
}

/* Replies with its error. */
static void exchange_fail(struct exchange *exchange)
{
    exchange_reply(exchange, reply_failure(exchange->incoming->id, exchange->error));
}

static void on_reply_written(void *context)
{
    struct exchange *exchange = context;
    exchange_reply(exchange, buffer_move(&exchange->reply));
}

/* Runs write(exchange), off the loop if `size` is large, and sends the exchange's `reply`. */
static void exchange_reply_with(struct exchange *exchange, size_t size, loop_callback *write)
{
    exchange->incoming->cancel = NULL;
    if (connection_reserve(exchange->connection, exchange->incoming, size))
        loop_offload(size, write, on_reply_written, exchange);
    else
        exchange_fail(exchange);
}

/* Runs it again when a toolkit, an upload or the list of GPUs has changed. */
static void exchange_wait(struct exchange *exchange)
{
    defer_until(&exchange->service->toolkits.changed, &exchange->deferred, run);
}

static void deny(struct exchange *exchange, const char *why)
{
    error_set(exchange->error, CODE_DENIED, "%s", why);
    exchange_fail(exchange);
}

static void write_build(void *context)
{
    struct exchange *exchange = context;
    exchange->reply = reply_build(&exchange->build);
}

static void on_built(struct build *build)
{
    struct exchange *exchange = OWNER(build, struct exchange, build);
    counters_add_build(&exchange->ops->counters, build,
                       (uv_hrtime() - exchange->incoming->began_ns) / 1000);
    exchange_reply_with(exchange, reply_build_size(build), write_build);
}

/* If the daemon is stopping, tells the client to send the request to the next one. */
static bool turn_away_if_stopping(struct exchange *exchange)
{
    if (!exchange->ops->stopping)
        return false;
    error_set(exchange->error, CODE_UNAVAILABLE, "the daemon is stopping");
    exchange_reply(exchange, reply_stopping(exchange->incoming->id, exchange->error));
    return true;
}

static void op_build(struct exchange *exchange)
{
    struct incoming *incoming = exchange->incoming;
    if (turn_away_if_stopping(exchange))
        return;
    /* Each architecture's jobs wait with a copy of the inputs. */
    size_t archs = exchange->command.build.archs.count;
    if (archs > 1 &&
        !connection_reserve(exchange->connection, incoming, (archs - 1) * incoming->bytes)) {
        exchange_fail(exchange);
        return;
    }
    struct build *build = &exchange->build;
    build->service = exchange->service;
    build->request = &exchange->command.build;
    build->origin = (struct origin){&exchange->connection->client, exchange->incoming->id,
                                    .serves = build->request->files};
    build->done = on_built;
    build_start(build);
}

static void write_program(void *context)
{
    struct exchange *exchange = context;
    exchange->reply = reply_program(&exchange->step, exchange->command.action.raw);
}

static void on_program_done(struct step *step)
{
    struct exchange *exchange = OWNER(step, struct exchange, step);
    const struct action *action = &exchange->command.action;
    /* A look that finds nothing is counted by the store that follows it. */
    if (step->entry || step->error)
        counters_add_action(&exchange->ops->counters, step, action->kind, action->name,
                            (uv_hrtime() - exchange->incoming->began_ns) / 1000);
    bool has_outputs = step->entry && step->tier != TIER_MISS;
    exchange_reply_with(exchange, has_outputs ? step->entry->body.size : 0, write_program);
}

static bool deny_clients_results(struct exchange *exchange)
{
    if (exchange->service->config->program_results)
        return false;
    deny(exchange, "it runs with --program-results off");
    return true;
}

static void op_program(struct exchange *exchange)
{
    if (deny_clients_results(exchange) || turn_away_if_stopping(exchange))
        return;
    struct user *user = exchange->connection->user;
    if (user->programs >= LIMIT_PROGRAM_RUNS) {
        error_limit(exchange->error, CODE_BUSY, "this user's program requests", LIMIT_PROGRAM_RUNS);
        exchange_fail(exchange);
        return;
    }
    user->programs++;
    exchange->incoming->is_program = true;
    exchange->build.origin = (struct origin){&exchange->connection->client, exchange->incoming->id,
                                             exchange->command.action.lease_ms, .serves = true};
    exchange->step = (struct step){.service = exchange->service,
                                   .origin = &exchange->build.origin,
                                   .job = exchange->command.action.job,
                                   .only_looks = exchange->command.action.look_only,
                                   .only_stores = exchange->command.action.store_only,
                                   .done = on_program_done};
    step_start(&exchange->step);
}

static void on_transferred(struct transfer *transfer)
{
    struct exchange *exchange = OWNER(transfer, struct exchange, transfer);
    struct writer writer = reply_begin(exchange->incoming->id, exchange->error);
    const struct config *config = exchange->service->config;
    bool is_on_disk =
        service_has_tier(exchange->service, TIER_DISK, &transfer->origin->client->tenant);
    if (exchange->command.op == OP_IMPORT) {
        writer_text(&writer, "cache", tier_words[is_on_disk ? TIER_DISK : TIER_MEMORY]);
        writer_number(&writer, "room", is_on_disk ? config->cache_size : config->memory_size);
    } else {
        writer_bool(&writer, "shared", config->share_users);
        writer_bool(&writer, "more", transfer->has_more);
        writer_number(&writer, "unnamed", transfer->unnamed);
    }
    exchange_reply(exchange, writer_finish(&writer));
}

static void op_transfer(struct exchange *exchange)
{
    struct entry *entry = exchange->command.entry;
    if ((entry && deny_clients_results(exchange)) || turn_away_if_stopping(exchange))
        return;
    exchange->build.origin =
        (struct origin){&exchange->connection->client, .id = exchange->incoming->id};
    exchange->transfer = (struct transfer){exchange->service, &exchange->build.origin,
                                           exchange->error, .done = on_transferred};
    if (entry)
        transfer_import(&exchange->transfer, entry);
    else
        transfer_export(&exchange->transfer);
}

static void op_answer(struct exchange *exchange)
{
    struct client *client = &exchange->connection->client;
    if (client_answer(client, &exchange->command.answer)) {
        exchange_reply(exchange, (struct buffer){0});
        return;
    }
    client_give_up(client);
    error_set(exchange->error, CODE_BAD_REQUEST,
              "the answer needs a stamp for each path, and contents if they were wanted; only a "
              "run is answered by progress");
    exchange_fail(exchange);
}

static struct writer reply_with_tenant(const struct exchange *exchange)
{
    struct writer writer = reply_begin(exchange->incoming->id, NULL);
    writer_text(&writer, "tenant", tenant_words[exchange->connection->client.tenant.kind]);
    return writer;
}

static void op_tenant(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    if (connection->has_begun) {
        error_set(exchange->error, CODE_BAD_REQUEST, "tenant must be a connection's first message");
        exchange_fail(exchange);
        return;
    }
    tenants_introduce(&exchange->ops->tenants, &connection->client, &exchange->command.introduction,
                      connection->namespace);
    struct writer writer = reply_with_tenant(exchange);
    exchange_reply(exchange, writer_finish(&writer));
}

/* The table of stamps keeps it, as if the client's stamp were a file's and the checksum its digest.
 */
static void op_checksum(struct exchange *exchange)
{
    const struct client *client = &exchange->connection->client;
    const struct command *command = &exchange->command;
    struct stamps *stamps = exchange->service->stamps;
    struct stamp stamp = {.kind = STAMP_FILE, .trust = TRUST_TENANT, .ctime_ns = -1};
    memcpy(&stamp.device, &command->offer.stamp, sizeof command->offer.stamp);
    if (command->checksum.data)
        stamps_put(stamps, client, &stamp, (const struct digest *)command->checksum.data);
    const struct digest *known = stamps_get(stamps, client, &stamp);
    struct writer writer = reply_begin(exchange->incoming->id, NULL);
    if (known)
        writer_string(&writer, "checksum", (struct bytes){(const char *)known, sizeof *known});
    exchange_reply(exchange, writer_finish(&writer));
}

static void op_ping(struct exchange *exchange)
{
    if (exchange->command.wait &&
        toolkits_are_unsettled(&exchange->service->toolkits, exchange->began_at)) {
        exchange_wait(exchange);
        return;
    }
    struct writer writer = reply_with_tenant(exchange);
    describe_service(&writer, exchange->service, exchange->ops->connection_limit);
    exchange_reply(exchange, writer_finish(&writer));
}

static void op_devices(struct exchange *exchange)
{
    if (!gpus_known(&exchange->service->gpus)) {
        exchange_wait(exchange);
        return;
    }
    struct writer writer = reply_begin(exchange->incoming->id, NULL);
    describe_devices(&writer, exchange->service);
    exchange_reply(exchange, writer_finish(&writer));
}

static void op_stats(struct exchange *exchange)
{
    struct writer writer = reply_begin(exchange->incoming->id, NULL);
    const struct counters *counters = &exchange->ops->counters;
    if (exchange->command.prometheus) {
        struct buffer text = stats_prometheus(exchange->service, counters);
        writer_string(&writer, "text", buffer_bytes(&text));
        buffer_free(&text);
    } else {
        stats_write(&writer, exchange->service, counters, &exchange->connection->client);
    }
    exchange_reply(exchange, writer_finish(&writer));
}

static void on_surveyed(void *context, const struct shard *shards, size_t count)
{
    struct exchange *exchange = context;
    struct writer writer = reply_begin(exchange->incoming->id, NULL);
    writer_open(&writer, "shards", '[');
    for (size_t i = 0; i < count; i++) {
        writer_open(&writer, NULL, '{');
        writer_text(&writer, "address", shards[i].address);
        writer_number(&writer, "slots", shards[i].slots);
        writer_text(&writer, "state", shards[i].problem[0] ? shards[i].problem : "ok");
        writer_close(&writer, '}');
    }
    writer_close(&writer, ']');
    exchange_reply(exchange, writer_finish(&writer));
}

static void op_shards(struct exchange *exchange)
{
    exchange->incoming->cancel = NULL;
    if (exchange->service->fleet)
        fleet_survey(exchange->service->fleet, on_surveyed, exchange);
    else
        on_surveyed(exchange, NULL, 0);
}

static void write_inspect(void *context)
{
    struct exchange *exchange = context;
    exchange->reply =
        reply_inspect(exchange->incoming->id, &exchange->command.image, exchange->incoming->arena);
}

static void op_inspect(struct exchange *exchange)
{
    exchange_reply_with(exchange, exchange->command.image.part.data.size, write_inspect);
}

static void op_clear(struct exchange *exchange)
{
    const struct client *client = &exchange->connection->client;
    struct service *service = exchange->service;
    struct tenant owner = service_owner(service, &client->tenant);
    bool shared = tenant_is_everybody(&owner);
    /* Even then, what a tenant's clients have made is that tenant's own. */
    size_t entries = service_clear(service, &client->tenant);
    if (shared && !is_owner(client)) {
        deny(exchange, "under --share-users the cache is everyone's, and only the daemon's owner "
                       "or root may clear it; the results that you made yourself are cleared");
        return;
    }
    struct writer writer = reply_begin(exchange->incoming->id, NULL);
    writer_number(&writer, "entries", entries + (shared ? service_clear(service, &owner) : 0));
    exchange_reply(exchange, writer_finish(&writer));
}

static void op_stop(struct exchange *exchange)
{
    if (!is_owner(&exchange->connection->client)) {
        deny(exchange,
             "only the daemon's owner or root may stop it, and not from another PID namespace");
        return;
    }
    if (!exchange->ops->stopping)
        exchange->ops->stop(exchange->ops);
    struct writer writer = reply_begin(exchange->incoming->id, NULL);
    exchange_reply(exchange, writer_finish(&writer));
}

/* A library is code, and it runs outside the sandbox while it loads. */
static void op_adopt(struct exchange *exchange)
{
    struct service *service = exchange->service;
    const struct client *client = &exchange->connection->client;
    if (!service->config->private || client->tenant.uid != geteuid() || !is_owner(client)) {
        deny(exchange, "only a private daemon adopts a library, and only its own user's; another "
                       "loads what --toolkit names, or what a client brings");
        return;
    }
    struct toolkit *toolkit =
        toolkits_adopt(&service->toolkits, exchange->command.library, exchange->error);
    if (toolkit && toolkit_is_unsettled(toolkit, exchange->began_at)) {
        exchange_wait(exchange);
        return;
    }
    const char *problem = toolkit ? toolkit->server->report.problem : "";
    if (toolkit && toolkit->server->state != FORK_SERVER_READY)
        error_set(exchange->error, CODE_UNAVAILABLE, "%s",
                  *problem ? problem : "it is still loading");
    struct writer writer = reply_begin(exchange->incoming->id, exchange->error);
    if (toolkit && exchange->error->code == CODE_OK) {
        writer_text(&writer, "build_id", toolkit->server->report.build_id);
        writer_text(&writer, "checksum", toolkit->server->report.checksum);
    }
    exchange_reply(exchange, writer_finish(&writer));
}

static void op_bring(struct exchange *exchange)
{
    struct service *service = exchange->service;
    if (!service->config->user_toolkits) {
        deny(exchange, "it runs with --user-toolkits off");
        return;
    }
    if (turn_away_if_stopping(exchange))
        return;
    const struct user_toolkit *toolkit;
    enum offer_state state = uploads_offer(&service->uploads, &exchange->connection->client,
                                           &exchange->command.offer, &toolkit, exchange->error);
    if (state == OFFER_WAITING) {
        exchange_wait(exchange);
        return;
    }
    struct writer writer = reply_begin(exchange->incoming->id, exchange->error);
    if (state == OFFER_WANTED) {
        writer_bool(&writer, "send", true);
    } else if (state == OFFER_SERVED) {
        writer_text(&writer, "toolkit", toolkit->name);
        writer_text(&writer, "build_id", toolkit->server->report.build_id);
    }
    exchange_reply(exchange, writer_finish(&writer));
}

static void refuse(struct exchange *exchange)
{
    struct client *client = &exchange->connection->client;
    int op = decode_op(&exchange->incoming->message);
    /* The ask that a bad answer was meant for cannot be told, and must not wait. */
    if (op == OP_ANSWER || op == OP_PROGRESS)
        client_give_up(client);
    /* What follows must not be taken for its uid's. */
    else if (op == OP_TENANT && !exchange->connection->has_begun)
        tenants_introduce(&exchange->ops->tenants, client, &(struct introduction){.alone = true},
                          -1);
    else if (op == OP_BUILD)
        counters_add_refusal(&exchange->ops->counters, client, exchange->error);
    exchange_fail(exchange);
}

static void cancel(void *context)
{
    struct exchange *exchange = context;
    defer_cancel(&exchange->deferred);
    build_cancel(&exchange->build);
    step_cancel(&exchange->step);
    transfer_cancel(&exchange->transfer);
    exchange_reply(exchange, (struct buffer){0});
}

static void run(struct deferred *deferred)
{
    static void (*const ops[OP_COUNT])(struct exchange *) = {
        [OP_BUILD] = op_build,     [OP_ANSWER] = op_answer,     [OP_PING] = op_ping,
        [OP_STATS] = op_stats,     [OP_DEVICES] = op_devices,   [OP_INSPECT] = op_inspect,
        [OP_CLEAR] = op_clear,     [OP_STOP] = op_stop,         [OP_ADOPT] = op_adopt,
        [OP_BRING] = op_bring,     [OP_PROGRAM] = op_program,   [OP_PROGRESS] = op_answer,
        [OP_TENANT] = op_tenant,   [OP_CHECKSUM] = op_checksum, [OP_EXPORT] = op_transfer,
        [OP_IMPORT] = op_transfer, [OP_SHARDS] = op_shards};
    struct exchange *exchange = OWNER(deferred, struct exchange, deferred);
    struct connection *connection = exchange->connection; /* it is freed later, from the loop */
    exchange->incoming->cancel = cancel;
    (exchange->error->code == CODE_OK ? ops[exchange->command.op] : refuse)(exchange);
    connection->has_begun = true;
    descriptor_close(&connection->namespace);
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
        run(&exchange->deferred);
}

void ops_take(struct ops *ops, struct connection *connection, struct incoming *incoming)
{
    struct exchange *exchange = arena_zeroed(incoming->arena, 1, sizeof *exchange);
    exchange->ops = ops;
    exchange->service = ops->service;
    exchange->connection = connection;
    exchange->incoming = incoming;
    exchange->error = &incoming->error;
    exchange->began_at = loop_now();
    incoming->context = exchange;
    loop_offload(incoming->bytes, decode, on_decoded, exchange);
}
