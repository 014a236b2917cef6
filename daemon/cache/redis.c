#include "daemon/cache/redis.h"

#include <errno.h>
#include <fcntl.h>
#include <hiredis/async.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/log.h"
#include "daemon/base/loop.h"
#include "util/text.h"

enum {
    DEFAULT_PORT = 6379
};

/* Database 0 is never selected, since a proxy or an ACL may not allow the command. */
static bool read_database(struct fleet_settings *settings, const char *path)
{
    if (*path && *path++ != '/')
        return false;
    path += strspn(path, "0");
    settings->database = *path ? path : NULL;
    return !path[strspn(path, "0123456789")];
}

/* The address is not repeated in a message, as it may hold a password. */
static bool read_address(struct fleet_settings *settings, const char *url, struct arena *arena,
                         struct error *error)
{
    static const char form[] =
        "--remote takes redis://[USER@]HOST[:PORT][/DATABASE], or rediss:// for TLS";
    settings->tls = text_starts_with(url, "rediss://");
    if (!settings->tls && !text_starts_with(url, "redis://"))
        return error_set(error, CODE_BAD_REQUEST, form);
    const char *rest = strstr(url, "//") + 2, *at = strrchr(rest, '@');
    settings->user = arena_text(arena, (struct bytes){rest, at ? (size_t)(at - rest) : 0});
    if (strchr(settings->user, ':'))
        return error_set(error, CODE_BAD_REQUEST,
                         "--remote must not hold a password, which every user could see: put it in "
                         "a file, for --remote-password");

    rest = at ? at + 1 : rest;
    bool bracketed = *rest == '[';
    size_t size = strcspn(rest += bracketed, bracketed ? "]" : ":/");
    settings->host = arena_text(arena, (struct bytes){rest, size});
    char *end = (char *)rest + size + (bracketed && rest[size]);
    long port = *end == ':' ? strtol(end + 1, &end, 10) : DEFAULT_PORT;
    settings->port = (int)port;
    return (size && port > 0 && port <= UINT16_MAX && read_database(settings, end)) ||
           error_set(error, CODE_BAD_REQUEST, form);
}

static bool read_secret(const char *flag, const char *path, struct bytes *secret,
                        struct arena *arena, struct error *error)
{
    struct buffer content = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || !buffer_read(&content, fd, 64 * KIB))
        error_set(error, CODE_BAD_REQUEST, "%s %s: %s", flag, path, strerror(errno));
    descriptor_close(&fd);
    struct bytes text = text_as_secret(buffer_bytes(&content));
    *secret = (struct bytes){arena_text(arena, text), text.size};
    buffer_free(&content);
    return error->code == CODE_OK &&
           (secret->size || error_set(error, CODE_BAD_REQUEST, "%s %s: it is empty", flag, path));
}

bool fleet_settings_read(struct fleet_settings *settings, const struct config *config,
                         struct error *error)
{
    *settings = (struct fleet_settings){.ca = config->remote_ca};
    if (!read_address(settings, config->remote, config->arena, error))
        return false;
    if (!config->remote_key)
        return error_set(
            error, CODE_BAD_REQUEST,
            "--remote needs --remote-key FILE: its entries are code, and must be signed");
    if (config->remote_ca && !settings->tls)
        return error_set(error, CODE_BAD_REQUEST,
                         "--remote-ca is for TLS, which takes --remote rediss://");
    if (!read_secret("--remote-key", config->remote_key, &settings->secret, config->arena, error))
        return false;
    if (settings->secret.size < SHORTEST_SECRET)
        log_warning(
            "--remote-key %s is short enough to be guessed; make one with: openssl rand -hex 32",
            config->remote_key);
    return !config->remote_password || read_secret("--remote-password", config->remote_password,
                                                   &settings->password, config->arena, error);
}

/* TLS for the fleet's store, where hiredis has it. */

struct tls;

#ifdef HAVE_HIREDIS_SSL

#include <hiredis/hiredis_ssl.h>
#include <openssl/ssl.h>
#include <unistd.h>

struct tls {
    SSL_CTX *context;
    const char *host;
    bool by_address;
};

/* Debian's, Red Hat's and SUSE's. */
static const char *const system_certificates[] = {"/etc/ssl/certs/ca-certificates.crt",
                                                  "/etc/pki/tls/certs/ca-bundle.crt",
                                                  "/etc/ssl/ca-bundle.pem"};

/* The system's OpenSSL knows where the certificates are. A bundled one names a folder that is not
 * there. */
static bool trust_system(SSL_CTX *context)
{
    bool known = getenv("SSL_CERT_FILE") || getenv("SSL_CERT_DIR") ||
                 access(X509_get_default_cert_dir(), F_OK) == 0;
    for (size_t i = 0; i < COUNT(system_certificates) && !known; i++)
        if (access(system_certificates[i], R_OK) == 0)
            return SSL_CTX_load_verify_locations(context, system_certificates[i], NULL);
    return SSL_CTX_set_default_verify_paths(context);
}

/* hiredis's own redisCreateSSLContext() takes any trusted certificate, whatever host it is for. */
static struct tls *tls_new(const struct fleet_settings *settings, struct error *error)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context)
        memory_exhausted();
    if (!(settings->ca ? SSL_CTX_load_verify_locations(context, settings->ca, NULL)
                       : trust_system(context))) {
        error_set(error, CODE_BAD_REQUEST, "--remote-ca %s: no certificates can be read from it",
                  settings->ca ? settings->ca : "");
        SSL_CTX_free(context);
        return NULL;
    }
    struct tls *tls = NEW(struct tls);
    X509_VERIFY_PARAM *checks = SSL_CTX_get0_param(context);
    *tls = (struct tls){context, settings->host,
                        X509_VERIFY_PARAM_set1_ip_asc(checks, settings->host)};
    if (!tls->by_address)
        X509_VERIFY_PARAM_set1_host(checks, settings->host, 0);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    return tls;
}

static void tls_free(struct tls *tls)
{
    if (tls)
        SSL_CTX_free(tls->context);
    free(tls);
}

/* On failure the connection has the error. */
static bool tls_start(struct tls *tls, redisContext *connection)
{
    SSL *session = SSL_new(tls->context);
    if (!session)
        memory_exhausted();
    if (!tls->by_address)
        SSL_set_tlsext_host_name(session, tls->host);
    if (redisInitiateSSL(connection, session) == REDIS_OK)
        return true;
    SSL_free(session);
    return false;
}

#else

static struct tls *tls_new(const struct fleet_settings *settings, struct error *error)
{
    (void)settings;
    error_set(error, CODE_BAD_REQUEST,
              "--remote rediss:// needs TLS, and this cupjd was built with a hiredis that has none "
              "(it came in 1.0)");
    return NULL;
}

static void tls_free(struct tls *tls)
{
    (void)tls;
}

static bool tls_start(struct tls *tls, redisContext *connection)
{
    (void)tls, (void)connection;
    return false;
}

#endif

/* The connection. */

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
    if (status != 0) {
        redis->problem[0] = '\0';
        set_problem(redis, uv_strerror(status));
        retry_later(redis);
    }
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

struct redis_status redis_status(const struct redis *redis)
{
    const char *problem = redis->reported[0] ? redis->reported : NULL;
    return (struct redis_status){redis->ready, problem, redis->errors};
}
