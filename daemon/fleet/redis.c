#include "daemon/fleet/redis.h"

#include <fcntl.h>
#include <hiredis/async.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

/* Deadlines count ticks, so time in which the daemon itself did not run is not the server's. */
enum {
    TICK_MS = 50,
    SILENT_TICKS = 250 / TICK_MS,    /* with a command waiting */
    TURN_TICKS = 2000 / TICK_MS,     /* for the oldest command, while its bytes are flowing */
    LONGEST_TICKS = 10000 / TICK_MS, /* with the wait behind others */
    LOOK_UP_MS = 2000,
    RETRY_MS = 1000,
    LONGEST_STAY_MS = 8000 /* with a replica, before the server's name is looked up again */
};

#define MOST_UNANSWERED_BYTES (64 * MIB)
/* Nothing is heard while a command drains from the kernel's buffers, so its size buys it time. */
#define BYTES_A_TICK (256 * KIB)

struct command {
    struct link link;
    uint64_t sent_at; /* the tick */
    size_t bytes;
    redis_callback *callback;
    void *context;
};

struct redis {
    const struct fleet_settings *settings;
    char *host;
    int port;
    const struct redis_owner *owner;
    void *owners_context;
    struct deferred news; /* for the owner, or of the end */

    bool is_new, ready, resolving, closing;
    bool moving;        /* from a replica, in the hope of a primary */
    char problem[256];  /* what ends this connection */
    char reported[256]; /* to the owner; "" if all is well */
    struct timer *recheck;
    uint64_t stay_ms; /* 0 unless the server is a replica */

    uv_getaddrinfo_t resolver;
    size_t attempts;
    redisAsyncContext *context;
    struct watch *watch;
    int events;
    struct link commands;
    size_t unanswered_bytes;
    uint64_t tick, active_at;
    uint64_t turn_at;      /* the tick at which the oldest command became that */
    uint64_t connected_at; /* by loop_now() */
    struct timer *timer;   /* the next tick, the end of a look-up, or the next attempt */
};

static void resolve(struct redis *redis);

bool reply_is_error(const redisReply *reply, const char *words)
{
    return reply && reply->type == REDIS_REPLY_ERROR && text_starts_with(reply->str, words);
}

bool reply_is_number(const redisReply *reply, long long number)
{
    return reply && reply->type == REDIS_REPLY_INTEGER && reply->integer == number;
}

bool reply_is_redirect(const redisReply *reply)
{
    return reply_is_error(reply, "MOVED ") || reply_is_error(reply, "ASK ") ||
           reply_is_error(reply, "TRYAGAIN ");
}

struct bytes reply_string(const redisReply *reply)
{
    bool is_string = reply && reply->type == REDIS_REPLY_STRING;
    return is_string ? (struct bytes){reply->str, reply->len} : (struct bytes){0};
}

const redisReply *reply_item(const redisReply *reply, size_t index)
{
    bool has_it = reply && reply->type == REDIS_REPLY_ARRAY && index < reply->elements;
    return has_it ? reply->element[index] : NULL;
}

struct buffer redis_command(const struct bytes *words, size_t count)
{
    struct buffer command = {0};
    buffer_printf(&command, "*%zu\r\n", count);
    for (const struct bytes *word = words; word < words + count; word++) {
        buffer_printf(&command, "$%zu\r\n", word->size);
        buffer_add_bytes(&command, *word);
        buffer_add_text(&command, "\r\n");
    }
    return memory_take(&command);
}

uint64_t jittered(uint64_t milliseconds)
{
    return milliseconds / 2 + uv_hrtime() % milliseconds;
}

/* The first cause of a failure is the one that counts. */
static void set_problem(struct redis *redis, const char *problem)
{
    if (!redis->problem[0])
        snprintf(redis->problem, sizeof redis->problem, "%s", problem);
    redis->ready = false;
}

static void note_loss(struct redis *redis, const redisContext *connection)
{
    if (!connection->err)
        set_problem(redis, "the connection was closed");
    else
        set_problem(redis, tls_last_error() ? tls_last_error() : connection->errstr);
}

/* After a turn of hiredis's, when it is safe to free its context. */
static void tidy(struct redis *redis)
{
    bool finished = (redis->closing || redis->moving) && list_empty(&redis->commands);
    if (redis->context && (redis->problem[0] || finished))
        redisAsyncFree(redis->context);
    if (!redis->closing || redis->context || redis->resolving)
        return;
    defer_cancel(&redis->news);
    timer_free(redis->timer);
    timer_free(redis->recheck);
    free(redis->host);
    free(redis);
}

static void on_news(struct deferred *deferred)
{
    struct redis *redis = OWNER(deferred, struct redis, news);
    if (redis->closing)
        tidy(redis);
    else
        redis->owner->changed(redis->owners_context);
}

/* `trouble` is "" if there is none. */
static void report(struct redis *redis, const char *trouble)
{
    snprintf(redis->reported, sizeof redis->reported, "%s", trouble);
    redis->is_new = false;
    defer(&redis->news, on_news);
}

static void retry_later(struct redis *redis)
{
    report(redis, redis->problem);
    timer_start(redis->timer, jittered(RETRY_MS));
}

/* hiredis calls this as it frees the context, however that came about. Servers and proxies hang up
 * on a connection that is idle, which is no outage. */
static void on_cleanup(void *context)
{
    struct redis *redis = context;
    bool was_idle = redis->ready && list_empty(&redis->commands) &&
                    loop_now() - redis->connected_at >= RETRY_MS;
    redis->is_new |= was_idle;
    note_loss(redis, &redis->context->c);
    watch_free(redis->watch);
    redis->watch = NULL;
    redis->context = NULL;
    timer_stop(redis->recheck);
    if (redis->moving || was_idle)
        timer_start(redis->timer, 0);
    else
        retry_later(redis);
    redis->moving = false;
}

static void want(struct redis *redis, int event, bool wanted)
{
    redis->events = wanted ? redis->events | event : redis->events & ~event;
    watch_set(redis->watch, redis->events);
}

/* clang-format off */
static void add_read(void *redis) { want(redis, UV_READABLE, true); }
static void drop_read(void *redis) { want(redis, UV_READABLE, false); }
static void add_write(void *redis) { want(redis, UV_WRITABLE, true); }
static void drop_write(void *redis) { want(redis, UV_WRITABLE, false); }
/* clang-format on */

static void on_events(void *context, int events)
{
    struct redis *redis = context;
    redis->active_at = redis->tick;
    tls_forget_errors();
    if (events & UV_READABLE)
        redisAsyncHandleRead(redis->context);
    if (events & UV_WRITABLE && redis->context)
        redisAsyncHandleWrite(redis->context);
    tidy(redis);
}

static bool is_late(const struct redis *redis, const struct command *oldest)
{
    return redis->tick - redis->active_at >= SILENT_TICKS + oldest->bytes / BYTES_A_TICK ||
           redis->tick - redis->turn_at >= TURN_TICKS ||
           redis->tick - oldest->sent_at >= LONGEST_TICKS;
}

static void on_tick(struct redis *redis)
{
    const struct command *oldest = LIST_FIRST(struct command, link, &redis->commands);
    redis->tick++;
    if (oldest && is_late(redis, oldest)) {
        set_problem(redis, "it did not answer in time");
        tidy(redis);
    } else if (oldest) {
        timer_start(redis->timer, TICK_MS);
    }
}

static void on_timer(void *context)
{
    struct redis *redis = context;
    if (redis->context)
        on_tick(redis);
    else if (redis->resolving)
        report(redis, "its name was not found in time");
    else if (!redis->closing)
        resolve(redis);
}

void redis_note_refusal(struct redis *redis, const char *refusal)
{
    if (!redis->ready || redis->reported[0])
        return;
    report(redis, refusal);
    timer_start(redis->recheck, 0);
}

static void on_reply(redisAsyncContext *context, void *reply, void *private)
{
    struct redis *redis = context->data;
    struct command *command = private;
    list_remove(&command->link);
    redis->unanswered_bytes -= command->bytes;
    redis->turn_at = redis->tick;
    if (!reply)
        note_loss(redis, &context->c);
    if (command->callback)
        command->callback(command->context, reply);
    free(command);
}

static bool send_command(struct redis *redis, struct bytes text, redis_callback *callback,
                         void *context)
{
    struct command *command = NEW(struct command);
    *command = (struct command){
        .sent_at = redis->tick, .bytes = text.size, .callback = callback, .context = context};
    if (redisAsyncFormattedCommand(redis->context, on_reply, command, text.data, text.size) !=
        REDIS_OK) {
        free(command);
        return false;
    }
    if (list_empty(&redis->commands)) {
        redis->active_at = redis->turn_at = redis->tick;
        timer_start(redis->timer, TICK_MS);
    }
    list_append(&redis->commands, &command->link);
    redis->unanswered_bytes += command->bytes;
    return true;
}

bool redis_send(struct redis *redis, struct bytes command, redis_callback *callback, void *context)
{
    return redis->ready && redis->unanswered_bytes < MOST_UNANSWERED_BYTES &&
           send_command(redis, command, callback, context);
}

/* Takes `command`. */
static void send_own(struct redis *redis, struct buffer command, redis_callback *callback)
{
    send_command(redis, buffer_bytes(&command), callback, redis);
    buffer_free(&command);
}

static void send_check(struct redis *redis, enum check check, redis_callback *callback)
{
    send_own(redis, redis->owner->make_check(redis->owners_context, check), callback);
}

/* "" for a check that passed. One that is redirected shows no fault of this server's. */
static const char *refusal_in(const redisReply *reply)
{
    return reply_is_error(reply, "") && !reply_is_redirect(reply) ? reply->str : "";
}

/* A replica may have been the primary until a failover, and the name may lead elsewhere by now. Or
 * it was named on purpose, so the tries grow apart. */
static void on_writing_checked(void *context, const redisReply *reply)
{
    struct redis *redis = context;
    const char *refusal = refusal_in(reply);
    if (redis->problem[0])
        return;
    redis->ready = true;
    report(redis, refusal);
    if (!strstr(refusal, "READONLY"))
        redis->stay_ms = 0;
    else if (redis->stay_ms < LONGEST_STAY_MS)
        redis->stay_ms = redis->stay_ms ? 2 * redis->stay_ms : RETRY_MS / 4;
    if (refusal[0])
        timer_start(redis->recheck, jittered(redis->stay_ms ? redis->stay_ms : RETRY_MS));
}

static void on_recheck(void *context)
{
    struct redis *redis = context;
    if (!redis->ready || redis->closing)
        return;
    if (redis->stay_ms) {
        redis->moving = true;
        redis->ready = false;
        redis->attempts++;
        tidy(redis);
    } else {
        send_check(redis, CHECK_WRITING, on_writing_checked);
    }
}

/* A server of a cluster that is down can still say where the others are. */
static void on_needed(void *context, const redisReply *reply)
{
    if (refusal_in(reply)[0] && !reply_is_error(reply, "CLUSTERDOWN "))
        set_problem(context, reply->str);
}

static void on_greeted(void *context, const redisReply *reply)
{
    struct redis *redis = context;
    if (!redis->problem[0])
        redis->attempts--; /* this address is the one to try first again */
    on_writing_checked(redis, reply);
}

static void greet(struct redis *redis)
{
    const struct fleet_settings *settings = redis->settings;
    struct bytes login[] = {bytes_of("AUTH"), bytes_of(settings->user), settings->password};
    if (!settings->user[0])
        login[1] = login[2];
    if (settings->password.size)
        send_own(redis, redis_command(login, settings->user[0] ? 3 : 2), on_needed);
    if (settings->database)
        send_own(redis, REDIS_COMMAND(bytes_of("SELECT"), bytes_of(settings->database)), on_needed);
    send_check(redis, CHECK_READING, on_needed);
    send_check(redis, CHECK_WRITING, on_greeted);
}

static void connect_to(struct redis *redis, const char *address)
{
    redisAsyncContext *context = redisAsyncConnect(address, redis->port);
    if (!context)
        memory_exhausted();
    /* The watch closes the descriptor that it is given, and so does hiredis. */
    int fd = context->err ? -1 : fcntl(context->c.fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0) {
        set_problem(redis, context->err ? context->errstr : "there is no descriptor left");
        redisAsyncFree(context);
        retry_later(redis);
        return;
    }
    fcntl(context->c.fd, F_SETFD, FD_CLOEXEC);
    redisEnableKeepAlive(
        &context->c); /* or a load balancer forgets an idle one, and tells nobody */
    redis->context = context;
    redis->connected_at = loop_now();
    redis->watch = watch_new(fd, on_events, redis);
    redis->events = 0;
    context->data = context->ev.data = redis;
    context->ev.addRead = add_read;
    context->ev.delRead = drop_read;
    context->ev.addWrite = add_write;
    context->ev.delWrite = drop_write;
    context->ev.cleanup = on_cleanup;
    struct error error = {0};
    if (redis->settings->tls && !tls_start(redis->settings, &context->c, redis->host, &error))
        set_problem(redis, error.message);
    else
        greet(redis);
}

/* Attempts take the addresses in turn, as a name may have one on which nothing listens. */
static void on_resolved(uv_getaddrinfo_t *resolver, int status, struct addrinfo *addresses)
{
    struct redis *redis = OWNER(resolver, struct redis, resolver);
    const struct addrinfo *chosen = addresses;
    for (size_t i = redis->attempts++ % 60; chosen && i > 0; i--)
        chosen = chosen->ai_next ? chosen->ai_next : addresses;
    char address[NI_MAXHOST];
    redis->resolving = false;
    redis->problem[0] = '\0';
    if (status == 0 && chosen && !redis->closing &&
        getnameinfo(chosen->ai_addr, chosen->ai_addrlen, address, sizeof address, NULL, 0,
                    NI_NUMERICHOST) == 0) {
        connect_to(redis, address);
    } else {
        set_problem(redis, status ? uv_strerror(status) : "it has no address");
        retry_later(redis);
    }
    uv_freeaddrinfo(addresses);
    tidy(redis);
    defer_run_due();
}

static void resolve(struct redis *redis)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    int status =
        uv_getaddrinfo(uv_default_loop(), &redis->resolver, on_resolved, redis->host, NULL, &hints);
    redis->resolving = status == 0;
    if (status != 0) {
        redis->problem[0] = '\0';
        set_problem(redis, uv_strerror(status));
        retry_later(redis);
    } else if (redis->is_new) {
        timer_start(redis->timer, LOOK_UP_MS);
    }
}

struct redis *redis_open(const struct fleet_settings *settings, const char *host, int port,
                         const struct redis_owner *owner, void *context)
{
    struct redis *redis = NEW(struct redis);
    *redis = (struct redis){.settings = settings,
                            .host = memory_text(bytes_of(host)),
                            .port = port,
                            .owner = owner,
                            .owners_context = context,
                            .is_new = true,
                            .recheck = timer_new(on_recheck, redis),
                            .timer = timer_new(on_timer, redis)};
    list_init(&redis->commands);
    resolve(redis);
    return redis;
}

/* It may be called from inside hiredis, so the end comes from the loop. */
void redis_close(struct redis *redis)
{
    if (!redis)
        return;
    redis->closing = true;
    if (!redis->ready)
        set_problem(redis, "it is no longer used");
    if (redis->resolving)
        uv_cancel((uv_req_t *)&redis->resolver);
    defer(&redis->news, on_news);
}

struct redis_status redis_status(const struct redis *redis)
{
    const char *problem = redis->reported[0] ? redis->reported : NULL;
    return (struct redis_status){redis->is_new, redis->ready, problem};
}
