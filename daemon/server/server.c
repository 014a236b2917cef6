#include "daemon/server/server.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/log.h"
#include "daemon/server/exchange.h"
#include "daemon/server/reply.h"

enum {
    ACCEPTS_A_TURN = 64,
    DRAIN_TICK_MS = 100,
    DRAIN_PATIENCE_MS = 3000 /* for a client that neither reads its replies nor serves its files */
};

bool server_is_draining(const struct server *server)
{
    return !server->accepting;
}

static struct user *find_user(struct server *server, uid_t uid)
{
    LIST_EACH (user, struct user, link, &server->users)
        if (user->uid == uid)
            return user;
    struct user *user = NEW(struct user);
    user->uid = uid;
    list_append(&server->users, &user->link);
    return user;
}

static void wait_while_idle(struct server *server)
{
    uint64_t idle_ms = server->service->config->idle_exit_ms;
    if (!server->connection_count && (idle_ms || server_is_draining(server)))
        timer_start(server->timer, server_is_draining(server) ? 0 : idle_ms);
}

void server_forget(struct server *server, struct user *user)
{
    if (--user->connections == 0) {
        list_remove(&user->link);
        free(user);
    }
    server->connection_count--;
    wait_while_idle(server);
}

static void turn_away(int fd, const char *why, size_t limit)
{
    struct error error;
    error_set(&error, CODE_BUSY, "%s: over the limit connections (%zu)", why, limit);
    struct writer writer = reply_begin("null", &error);
    struct buffer reply = writer_finish(&writer);
    send(fd, reply.data, reply.size, MSG_NOSIGNAL | MSG_DONTWAIT);
    buffer_free(&reply);
    close(fd);
}

static void admit(struct server *server, int fd)
{
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0) {
        close(fd);
        return;
    }
    struct user *user = find_user(server, peer.uid);
    if (user->connections >= server->connection_limit) {
        turn_away(fd, "this user's connections", server->connection_limit);
        return;
    }
    user->connections++;
    server->connection_count++;
    connection_open(server, user, fd, peer.pid);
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
                turn_away(fd, "the daemon has no descriptor left", server->connection_count);
            server->spare = open("/dev/null", O_RDONLY | O_CLOEXEC);
        } else {
            return;
        }
    }
}

/* Closing one connection can finish another, so the next is looked up afresh each time. */
static void drain_connections(struct server *server, bool at_once)
{
    struct link waiting;
    list_take_over(&waiting, &server->connections);
    for (struct connection *connection;
         (connection = LIST_FIRST(struct connection, link, &waiting));) {
        list_move_to_end(&server->connections, &connection->link);
        if (at_once)
            connection_close(connection);
        else
            connection_drain(connection, DRAIN_PATIENCE_MS);
    }
}

static void on_timer(void *context)
{
    struct server *server = context;
    if (!server_is_draining(server)) {
        if (!server->connection_count)
            server_drain(server);
    } else if (server->connection_count) {
        timer_start(server->timer, DRAIN_TICK_MS);
        drain_connections(server, false);
    } else {
        timer_free(server->timer);
        descriptor_close(&server->spare);
        server->stopped(server->context);
    }
}

void server_drain(struct server *server)
{
    if (server_is_draining(server)) {
        drain_connections(server, true);
        return;
    }
    log_line("stopping");
    listener_release(&server->listener);
    watch_free(server->accepting);
    server->accepting = NULL;
    timer_start(server->timer, 0);
}

/* Half of the descriptors stay for other users, the workers and the caches. */
static size_t connection_limit(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur / 2 < LIMIT_CONNECTIONS ? limit.rlim_cur / 2 : LIMIT_CONNECTIONS;
}

void server_start(struct server *server, struct service *service, struct listener listener,
                  loop_callback *stopped, void *context)
{
    *server = (struct server){.service = service,
                              .listener = listener,
                              .accepting = watch_new(listener.fd, on_acceptable, server),
                              .spare = open("/dev/null", O_RDONLY | O_CLOEXEC),
                              .connection_limit = connection_limit(),
                              .timer = timer_new(on_timer, server),
                              .counters.started_at = loop_now(),
                              .stopped = stopped,
                              .context = context};
    exchange_set_up();
    list_init(&server->users);
    list_init(&server->connections);
    watch_set(server->accepting, UV_READABLE);
    wait_while_idle(server);
}
