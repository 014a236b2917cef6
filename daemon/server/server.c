#include "daemon/server/server.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/server/reply.h"

enum {
    ACCEPTS_A_TURN = 64,
    UPKEEP_EVERY_MS = 200,
    DRAIN_TICK_MS = 100,
    DRAIN_PATIENCE_MS = 3000, /* for a client that neither reads its replies nor serves its files */
    /* These count from when a client begins to wait for the successor. */
    HAND_BACK_MS = 2000,
    HANG_UP_MS = 2500,
    OVERDUE_MS = 3500
};

static void wait_while_idle(struct server *server)
{
    uint64_t idle_ms = server->ops.service->config->idle_exit_ms;
    if (!server->ops.counters.connections && (idle_ms || server->ops.stopping))
        timer_start(server->timer, server->ops.stopping ? 0 : idle_ms);
}

static void on_arrived(void *context, struct connection *connection, struct incoming *incoming)
{
    struct server *server = context;
    ops_take(&server->ops, connection, incoming);
}

static void on_gone(void *context, struct user *user)
{
    struct server *server = context;
    server->ops.counters.connections--;
    if (--user->connections == 0) {
        assert(!user->buffered);
        list_remove(&user->link);
        free(user);
    }
    wait_while_idle(server);
}

static void turn_away(int fd, const char *why, size_t limit)
{
    struct error error;
    error_set(&error, CODE_BUSY, "%s: over the limit connections (%zu)", why, limit);
    struct buffer reply = reply_failure("null", &error);
    send(fd, reply.data, reply.size, MSG_NOSIGNAL | MSG_DONTWAIT);
    buffer_free(&reply);
    close(fd);
}

static struct user *find_or_add_user(struct server *server, uid_t uid)
{
    LIST_EACH (user, struct user, link, &server->users)
        if (user->uid == uid)
            return user;
    struct user *user = NEW(struct user);
    user->uid = uid;
    list_append(&server->users, &user->link);
    return user;
}

static void admit(struct server *server, int fd)
{
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0) {
        close(fd);
        return;
    }
    struct user *user = find_or_add_user(server, peer.uid);
    if (user->connections >= server->ops.connection_limit) {
        turn_away(fd, "this user's connections", server->ops.connection_limit);
        return;
    }
    user->connections++;
    server->ops.counters.connections++;
    static const struct connection_events events = {on_arrived, on_gone};
    struct connection *connection = connection_open(
        fd, user, peer.pid, server->ops.service->config->job_timeout_ms, &events, server);
    tenants_place(&server->ops.tenants, &connection->client, fd);
    list_append(&server->connections, &connection->link);
}

static void on_acceptable(void *context, int events)
{
    (void)events;
    struct server *server = context;
    for (int i = 0; i < ACCEPTS_A_TURN; i++) {
        int fd = accept4(server->listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0) {
            admit(server, fd);
        } else if (errno == EMFILE || errno == ENFILE) {
            descriptor_close(&server->spare);
            if ((fd = accept4(server->listener.fd, NULL, NULL, SOCK_CLOEXEC)) >= 0)
                turn_away(fd, "the daemon has no descriptor left",
                          server->ops.counters.connections);
            server->spare = open("/dev/null", O_RDONLY | O_CLOEXEC);
        } else {
            return;
        }
    }
}

static void accept_from_listener(struct server *server)
{
    watch_free(server->accepting);
    server->accepting = watch_new(server->listener.fd, on_acceptable, server);
    watch_set(server->accepting, UV_READABLE);
}

static void on_upkeep(void *context)
{
    struct server *server = context;
    timer_start(server->upkeep, UPKEEP_EVERY_MS);
    enum listener_news news = listener_keep_up(&server->listener);
    if (news == LISTENER_RENEWED)
        accept_from_listener(server);
    else if (news == LISTENER_SUCCEEDED)
        server_drain(server);
}

/* How long a client has waited for the successor, or 0. */
static uint64_t awaited_ms(struct server *server)
{
    if (!server->awaited_at && listener_has_waiter(&server->listener))
        server->awaited_at = loop_now();
    return server->awaited_at ? loop_now() - server->awaited_at : 0;
}

bool server_is_overdue(struct server *server)
{
    return awaited_ms(server) >= OVERDUE_MS;
}

static void drain_connections(struct server *server)
{
    uint64_t awaited = awaited_ms(server);
    bool hand_back = awaited >= HAND_BACK_MS && !server->handed_back;
    if (hand_back)
        log_line("a client waits for the next daemon; unfinished builds are handed back");
    server->handed_back |= hand_back;
    LIST_EACH (connection, struct connection, link, &server->connections) {
        if (hand_back)
            connection_hand_back(connection);
        else if (awaited >= HANG_UP_MS)
            connection_close(connection);
        else
            connection_drain(connection, DRAIN_PATIENCE_MS);
    }
}

static void on_timer(void *context)
{
    struct server *server = context;
    if (!server->ops.stopping) {
        if (!server->ops.counters.connections)
            server_drain(server);
    } else if (server->ops.counters.connections) {
        timer_start(server->timer, DRAIN_TICK_MS);
        drain_connections(server);
    } else {
        timer_free(server->timer);
        descriptor_close(&server->spare);
        tenants_close(&server->ops.tenants);
        server->events->stopped(server->context);
    }
}

void server_drain(struct server *server)
{
    if (server->ops.stopping) {
        LIST_EACH (connection, struct connection, link, &server->connections)
            connection_close(connection);
        return;
    }
    server->events->draining(server->context);
    log_line("stopping");
    server->ops.stopping = true;
    timer_free(server->upkeep);
    listener_release(&server->listener);
    watch_free(server->accepting);
    server->accepting = NULL;
    timer_start(server->timer, 0);
}

static void on_stop_op(struct ops *ops)
{
    server_drain(OWNER(ops, struct server, ops));
}

/* Half of the descriptors stay for other users, the workers and the caches. */
static size_t raise_connection_limit(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    size_t half = limit.rlim_cur / 2;
    return half < LIMIT_CONNECTIONS ? half : LIMIT_CONNECTIONS;
}

void server_start(struct server *server, struct service *service, struct listener listener,
                  const struct server_events *events, void *context)
{
    *server = (struct server){.ops = {.service = service, .stop = on_stop_op},
                              .listener = listener,
                              .spare = open("/dev/null", O_RDONLY | O_CLOEXEC),
                              .timer = timer_new(on_timer, server),
                              .upkeep = timer_new(on_upkeep, server),
                              .events = events,
                              .context = context};
    counters_init(&server->ops.counters);
    incoming_set_up();
    server->ops.connection_limit = raise_connection_limit();
    tenants_open(&server->ops.tenants, service->config, server->ops.connection_limit / 4);
    list_init(&server->users);
    list_init(&server->connections);
    accept_from_listener(server);
    if (listener.path)
        timer_start(server->upkeep, UPKEEP_EVERY_MS);
    wait_while_idle(server);
}
