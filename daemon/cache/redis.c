#include "daemon/cache/redis.h"

#include <fcntl.h>
#include <hiredis/async.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/list.h"
#include "daemon/base/log.h"
#include "daemon/base/loop.h"
#include "daemon/cache/tls.h"

enum {
    SILENCE_MS = 250,  /* with a command waiting */
    LONGEST_MS = 2000, /* for a command whose bytes are flowing */
    RETRY_MS = 1000,
    LONGEST_STAY_MS = 8000, /* with a replica, before the store's name is looked up again */
    MOST_WORDS = 12
};

#define MOST_UNANSWERED_BYTES (64 * MIB)

struct command {
    struct link link;
    uint64_t sent_at;
    size_t bytes;
    redis_callback *callback;
    void *context;
};

struct redis {
    struct fleet_settings settings;
    struct tls *tls; /* or NULL */
    const struct redis_checks *checks;
    bool ready, resolving, closing, ending;
    bool moving;        /* from a replica, in the hope of a primary */
    char problem[256];  /* what ends this connection */
    char refusal[256];  /* the store's words for the last command that it refused */
    char reported[256]; /* to the log and in stats; "" if all is well */
    uint64_t errors;
    struct timer *recheck;
    uint64_t stay_ms; /* 0 unless the store is a replica */

    uv_getaddrinfo_t resolver;
    struct deferred end;
    size_t attempts;
    redisAsyncContext *context;
    struct watch *watch;
    int events;
    struct link commands;
    size_t unanswered_bytes;
    uint64_t active_at;
    struct timer *timer; /* the deadline while there is a context, and otherwise the next attempt */
};

static void resolve(struct redis *redis);

/* The first cause of a failure is the one that counts. */
static void set_problem(struct redis *redis, const char *problem)
{
    if (!redis->problem[0])
        snprintf(redis->problem, sizeof redis->problem, "%s", problem);
    redis->ready = false;
}

static void free_if_done(struct redis *redis)
{
    if (!redis->closing || redis->context || redis->resolving || redis->ending)
        return;
    timer_free(redis->timer);
    timer_free(redis->recheck);
    tls_free(redis->tls);
    free(redis);
}

/* A thousand nodes that lost the store together must not come back together. */
static uint64_t about(uint64_t milliseconds)
{
    return milliseconds / 2 + uv_hrtime() % milliseconds;
}

/* `trouble` is "" if there is none. Only a change is logged. */
static void report(struct redis *redis, const char *trouble)
{
    if (strcmp(trouble, redis->reported) == 0 || redis->closing)
        return;
    snprintf(redis->reported, sizeof redis->reported, "%s", trouble);
    if (!trouble[0])
        log_line("the fleet cache at %s is in use", redis->settings.host);
    else if (redis->ready)
        log_warning("the fleet cache refuses a command (%s); results are not shared", trouble);
    else
        log_warning("the fleet cache is out of use (%s); building locally", trouble);
}

static void retry_later(struct redis *redis)
{
    report(redis, redis->problem);
    timer_start(redis->timer, about(RETRY_MS));
}

/* hiredis calls this as it frees the context, however that came about. */
static void on_cleanup(void *context)
{
    struct redis *redis = context;
    set_problem(redis,
                redis->context->c.err ? redis->context->c.errstr : "the connection was closed");
    watch_free(redis->watch);
    redis->watch = NULL;
    redis->context = NULL;
    timer_stop(redis->recheck);
    if (redis->moving)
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

/* After a turn of hiredis's, when it is safe to free its context. */
static void tidy(struct redis *redis)
{
    bool finished = (redis->closing || redis->moving) && list_empty(&redis->commands);
    if (redis->context && (redis->problem[0] || finished))
        redisAsyncFree(redis->context);
    free_if_done(redis);
}

static void on_events(void *context, int events)
{
    struct redis *redis = context;
    redis->active_at = loop_now();
    if (events & UV_READABLE)
        redisAsyncHandleRead(redis->context);
    if (events & UV_WRITABLE && redis->context)
        redisAsyncHandleWrite(redis->context);
    tidy(redis);
}

static void on_timer(void *context)
{
    struct redis *redis = context;
    const struct command *oldest = LIST_FIRST(struct command, link, &redis->commands);
    if (!redis->context && !redis->closing) {
        resolve(redis);
    } else if (oldest && (loop_now() - redis->active_at >= SILENCE_MS ||
                          loop_now() - oldest->sent_at >= LONGEST_MS)) {
        set_problem(redis, "it did not answer in time");
        tidy(redis);
    } else if (oldest) {
        timer_start(redis->timer, SILENCE_MS / 5);
    }
}

static void note_refusal(struct redis *redis, const char *refusal)
{
    snprintf(redis->refusal, sizeof redis->refusal, "%s", refusal);
    if (!redis->ready || redis->reported[0])
        return;
    report(redis, refusal);
    timer_start(redis->recheck, 0);
}

static void on_reply(redisAsyncContext *context, void *reply_or_null, void *private)
{
    struct redis *redis = context->data;
    struct command *command = private;
    const redisReply *reply = reply_or_null;
    list_remove(&command->link);
    redis->unanswered_bytes -= command->bytes;
    if (!reply)
        set_problem(redis, context->c.err ? context->c.errstr : "the connection was closed");
    else if (reply->type == REDIS_REPLY_ERROR)
        note_refusal(redis, reply->str);
    reply = reply && reply->type != REDIS_REPLY_ERROR ? reply : NULL;
    redis->errors += !reply;
    if (command->callback)
        command->callback(command->context, reply);
    free(command);
}

static bool send_words(struct redis *redis, const struct bytes *words, size_t count,
                       redis_callback *callback, void *context)
{
    const char *texts[MOST_WORDS];
    size_t sizes[MOST_WORDS];
    struct command *command = NEW(struct command);
    *command = (struct command){.sent_at = loop_now(), .callback = callback, .context = context};
    for (size_t i = 0; i < count; i++) {
        texts[i] = words[i].data;
        command->bytes += sizes[i] = words[i].size;
    }
    if (redisAsyncCommandArgv(redis->context, on_reply, command, (int)count, texts, sizes) !=
        REDIS_OK) {
        free(command);
        return false;
    }
    if (list_empty(&redis->commands)) {
        redis->active_at = loop_now();
        timer_start(redis->timer, SILENCE_MS / 5);
    }
    list_append(&redis->commands, &command->link);
    redis->unanswered_bytes += command->bytes;
    return true;
}

bool redis_send(struct redis *redis, const struct bytes *words, size_t count,
                redis_callback *callback, void *context)
{
    return redis->ready && redis->unanswered_bytes < MOST_UNANSWERED_BYTES &&
           send_words(redis, words, count, callback, context);
}

static void send_check(struct redis *redis, const char *const *check, redis_callback *callback)
{
    struct bytes words[MOST_WORDS];
    size_t count = 0;
    for (; check[count]; count++)
        words[count] = bytes_of(check[count]);
    send_words(redis, words, count, callback, redis);
}

/* A replica may have been the primary until a failover, and the name may lead elsewhere by now. Or
 * it was named on purpose, so the tries grow apart. */
static void on_writing_checked(void *context, const redisReply *reply)
{
    struct redis *redis = context;
    if (redis->problem[0])
        return;
    redis->ready = true;
    report(redis, reply ? "" : redis->refusal);
    if (reply || !strstr(redis->refusal, "READONLY"))
        redis->stay_ms = 0;
    else if (redis->stay_ms < LONGEST_STAY_MS)
        redis->stay_ms = redis->stay_ms ? 2 * redis->stay_ms : RETRY_MS / 4;
    if (!reply)
        timer_start(redis->recheck, about(redis->stay_ms ? redis->stay_ms : RETRY_MS));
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
        send_check(redis, redis->checks->writing, on_writing_checked);
    }
}

static void on_needed(void *context, const redisReply *reply)
{
    struct redis *redis = context;
    if (!reply)
        set_problem(redis, redis->refusal);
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
    const struct fleet_settings *settings = &redis->settings;
    struct bytes login[] = {bytes_of("AUTH"), bytes_of(settings->user), settings->password};
    if (!settings->user[0])
        login[1] = login[2];
    if (settings->password.size)
        send_words(redis, login, settings->user[0] ? 3 : 2, on_needed, redis);
    if (settings->database)
        send_check(redis, (const char *[]){"SELECT", settings->database, NULL}, on_needed);
    send_check(redis, redis->checks->reading, on_needed);
    send_check(redis, redis->checks->writing, on_greeted);
}

static void connect_to(struct redis *redis, const char *address)
{
    redisAsyncContext *context = redisAsyncConnect(address, redis->settings.port);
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
    redis->context = context;
    redis->watch = watch_new(fd, on_events, redis);
    redis->events = 0;
    context->data = context->ev.data = redis;
    context->ev.addRead = add_read;
    context->ev.delRead = drop_read;
    context->ev.addWrite = add_write;
    context->ev.delWrite = drop_write;
    context->ev.cleanup = on_cleanup;
    if (redis->tls && !tls_start(redis->tls, &context->c))
        set_problem(redis, context->c.errstr);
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
    int status = uv_getaddrinfo(uv_default_loop(), &redis->resolver, on_resolved,
                                redis->settings.host, NULL, &hints);
    redis->resolving = status == 0;
    if (status != 0)
        set_problem(redis, uv_strerror(status));
}

struct redis *redis_open(const struct fleet_settings *settings, const struct redis_checks *checks,
                         struct error *error)
{
    struct tls *tls = settings->tls ? tls_new(settings, error) : NULL;
    if (settings->tls && !tls)
        return NULL;
    struct redis *redis = NEW(struct redis);
    *redis = (struct redis){.settings = *settings,
                            .tls = tls,
                            .checks = checks,
                            .reported = "connecting",
                            .recheck = timer_new(on_recheck, redis),
                            .timer = timer_new(on_timer, redis)};
    list_init(&redis->commands);
    resolve(redis);
    return redis;
}

static void on_closed(struct deferred *deferred)
{
    struct redis *redis = OWNER(deferred, struct redis, end);
    redis->ending = false;
    tidy(redis);
}

/* It may be called from inside hiredis, so the end comes from the loop. */
void redis_close(struct redis *redis)
{
    redis->closing = true;
    if (!redis->ready)
        set_problem(redis, "the daemon is stopping");
    if (redis->resolving)
        uv_cancel((uv_req_t *)&redis->resolver);
    redis->ending = true;
    defer(&redis->end, on_closed);
}

bool redis_is_connected(const struct redis *redis)
{
    return redis->ready;
}

const char *redis_problem(const struct redis *redis)
{
    return redis->reported[0] ? redis->reported : NULL;
}

uint64_t redis_errors(const struct redis *redis)
{
    return redis->errors;
}
