#include "client/lib/connection.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/base/files.h"
#include "client/lib/archive.h"
#include "util/descriptors.h"
#include "util/text.h"

#define PATH_SIZE sizeof(((struct sockaddr_un *)NULL)->sun_path)
#define NOBODY ((uid_t)-1)

static void private_path(char path[PATH_SIZE])
{
    char file[48] = "cupj.sock";
    const char *job = secure_getenv("SLURM_JOB_ID");
    if (job && job[0] && !strchr(job, '/'))
        snprintf(file, sizeof file, "cupj-%.32s.sock", job);

    /* su and batch systems hand on a runtime folder that is another user's, or gone. */
    const char *runtime = secure_getenv("XDG_RUNTIME_DIR");
    if (folder_is_usable(runtime) && folder_is_ours(runtime) &&
        snprintf(path, PATH_SIZE, "%s/cupj/%s", runtime, file) < (int)PATH_SIZE)
        return;
    const char *temporary = secure_getenv("TMPDIR");
    if (folder_is_usable(temporary) &&
        snprintf(path, PATH_SIZE, "%s/cupj-%u/%s", temporary, geteuid(), file) < (int)PATH_SIZE)
        return;
    snprintf(path, PATH_SIZE, "/tmp/cupj-%u/%s", geteuid(), file);
}

size_t cupj_private_socket(char *path, size_t size)
{
    char whole[PATH_SIZE];
    private_path(whole);
    return (size_t)snprintf(path, size, "%s", whole);
}

/* Never 0, 1 or 2: a program that has closed one of those may still print to it. */
static int open_socket(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    return moved;
}

static bool dial(const char *path, int *connected, struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(path);
    if (length >= PATH_SIZE) {
        error_set(error, CODE_BAD_REQUEST,
                  "a socket's path can have %zu bytes, and this has %zu: %s", PATH_SIZE - 1, length,
                  path);
        return error_hint(error, "use a shorter path, or a link to its folder");
    }
    memcpy(address.sun_path, path, length);

    int fd = open_socket();
    if (fd < 0)
        return error_set(error, CODE_UNAVAILABLE, "cannot make a socket: %m");
    /* On a Unix socket, the timeout for sending also bounds connect(). */
    struct timeval tick = {.tv_usec = TICK_MS * 1000L};
    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &tick, sizeof tick) == 0 &&
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &tick, sizeof tick) == 0 &&
        connect(fd, (struct sockaddr *)&address, sizeof address) == 0) {
        *connected = fd;
        return true;
    }
    if (errno == EAGAIN || errno == EINTR) {
        error_set(error, CODE_BUSY, "the daemon at %s accepts no connection", path);
    } else {
        error_set(error, CODE_NO_DAEMON, "no daemon answers at %s: %m", path);
        error_hint(error, "check the path, or start one with `cupj-client start`");
    }
    close(fd);
    return false;
}

static uid_t peer_uid(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.uid : NOBODY;
}

/* The system's daemon runs as a user of its own. It is vouched for by its folder, in which nobody
 * else could have put a socket. */
static bool system_is_trusted(int fd)
{
    uid_t uid = peer_uid(fd);
    struct stat folder;
    return uid == 0 || uid == geteuid() ||
           (stat(SYSTEM_SOCKET_FOLDER, &folder) == 0 && !(folder.st_mode & (S_IWGRP | S_IWOTH)));
}

/* Anyone can make a folder in /tmp under our name, and would then read our code and choose the
 * images that we run. */
static bool dial_private(int *connected, struct error *error)
{
    char path[PATH_SIZE], folder[PATH_SIZE];
    private_path(path);
    snprintf(folder, sizeof folder, "%.*s", (int)(strrchr(path, '/') - path), path);

    int fd = -1;
    if (folder_is_ours(folder)) {
        if (!dial(path, &fd, error))
            return false;
        if (peer_uid(fd) == geteuid()) {
            *connected = fd;
            return true;
        }
        close(fd);
    } else if (access(folder, F_OK) != 0) {
        error_set(error, CODE_NO_DAEMON, "no daemon answers at %s or %s", SYSTEM_SOCKET, path);
        return error_hint(error, "start one with `cupj-client start`");
    }
    error_set(error, CODE_NO_DAEMON, "the private socket %s is not this user's own", path);
    return error_hint(error, "set $XDG_RUNTIME_DIR to a folder of your own");
}

/* Of the message, and so of its reply. */
#define TENANT_ID "tenant"

/* Nobody sees the blanks at a line's end, and with them the file would be another tenant's. */
static struct bytes secret_in(const struct buffer *content)
{
    struct bytes text = text_as_secret(buffer_bytes(content));
    while (text.size && isspace((uint8_t)text.data[text.size - 1]))
        text.size--;
    return text;
}

bool tenant_read_secret(const char *path, struct buffer *secret, struct error *error)
{
    struct buffer content = {0};
    struct stat status;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    bool is_open = fd >= 0 && fstat(fd, &status) == 0, found = false;
    /* Each process of a job reads it, so a pipe would not do. */
    if (is_open && !S_ISREG(status.st_mode))
        error_set(error, CODE_BAD_REQUEST, "the tenant file %s is not a regular file", path);
    else if (is_open && status.st_size > LIMIT_TEXT_BYTES)
        error_set(error, CODE_BAD_REQUEST, "the tenant file %s has over %d bytes", path,
                  LIMIT_TEXT_BYTES);
    else if (!is_open || !buffer_read(&content, fd, LIMIT_TEXT_BYTES))
        error_set(error, CODE_BAD_REQUEST, "cannot read the tenant file %s: %m", path);
    else if (!(found = secret_in(&content).size >= SHORTEST_SECRET))
        error_set(error, CODE_BAD_REQUEST, "the secret in the tenant file %s has under %d bytes",
                  path, SHORTEST_SECRET);
    if (found)
        buffer_add_bytes(secret, secret_in(&content));
    buffer_free(&content);
    if (fd >= 0)
        close(fd);
    return found || error_hint(error, "make one with: openssl rand -hex 32 > FILE");
}

const char *variable_value(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

/* If this cannot be sent, the daemon has hung up, and has its own words for that. */
static bool send_introduction(int socket, const struct buffer *secret, struct error *error)
{
    struct writer writer = {0};
    writer_open(&writer, NULL, '{');
    writer_text(&writer, "id", TENANT_ID);
    writer_text(&writer, "op", "tenant");
    if (secret)
        writer_blob(&writer, "secret", buffer_bytes(secret));
    if (variable_value(SEED_VARIABLE))
        writer_bool(&writer, "seed", true);
    if (variable_value(SPOOL_VARIABLE))
        writer_bool(&writer, "results", true);
    struct buffer message = writer_finish(&writer);
    bool is_whole = !message.failed && !(secret && secret->failed);
    int namespace = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
    if (is_whole && !descriptor_send(socket, message.data, message.size, namespace) &&
        !descriptor_send(socket, message.data, message.size, -1))
        shutdown(socket, SHUT_WR);
    if (namespace >= 0)
        close(namespace);
    buffer_free(&message);
    return is_whole || error_no_memory(error);
}

/* Sends a new connection's first message, and does not wait for the reply. */
static bool introduce_tenant(struct connection *connection, struct error *error)
{
    const char *path = variable_value(TENANT_VARIABLE);
    connection->has_secret = path;
    if (!connection->has_secret)
        return !connection->trusted || send_introduction(connection->fd, NULL, error);
    if (!connection->trusted)
        return error_set(error, CODE_DENIED, "the daemon is not trusted with a secret");
    struct buffer secret = {0};
    bool sent = tenant_read_secret(path, &secret, error) &&
                send_introduction(connection->fd, &secret, error);
    buffer_free(&secret);
    return sent;
}

/* The connection. */

#define READ_SIZE (64 * KIB)
#define KEPT_INPUT (1 * MIB)
#define PING_AFTER_MS 1000

/* Requests are numbered from 1, so the reply to this matches none. */
#define PING "{\"id\":0,\"op\":\"ping\"}\n"

struct connection *connection_open(const char *named, struct error *error)
{
    int fd = -1;
    bool is_private = false;
    if (!dial(named ? named : SYSTEM_SOCKET, &fd, error) && !named && error->code == CODE_NO_DAEMON)
        is_private = dial_private(&fd, error);
    if (fd < 0)
        return NULL;
    struct stat status;
    struct connection *connection = malloc(sizeof *connection);
    if (!connection || fstat(fd, &status) != 0) {
        free(connection);
        close(fd);
        error_no_memory(error);
        return NULL;
    }
    *connection = (struct connection){.fd = fd,
                                      .trusted = named || is_private || system_is_trusted(fd),
                                      .is_private = is_private,
                                      .pid = getpid(),
                                      .device = status.st_dev,
                                      .inode = status.st_ino};
    if (introduce_tenant(connection, error))
        return connection;
    connection_free(connection);
    return NULL;
}

/* Programs close descriptors that they did not open, and the number is then soon another file's. */
static bool holds_descriptor(const struct connection *connection)
{
    struct stat status;
    return fstat(connection->fd, &status) == 0 && status.st_dev == connection->device &&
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
            shutdown(connection->fd, SHUT_RDWR);
        close(connection->fd);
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
    ssize_t sent = send(connection->fd, connection->output.data + connection->sent,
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
    ssize_t got = recv(connection->fd, end, input->capacity - input->size - 1, flags);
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

    struct pollfd watch = {.fd = connection->fd, .events = writing ? POLLIN | POLLOUT : POLLIN};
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
