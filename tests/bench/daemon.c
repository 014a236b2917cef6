#include "tests/bench/daemon.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

#include "tests/bench/system.h"

#define LOG_FILE "cupjd.log"
#define POLL_SECONDS 0.005
#define CALL_TIMEOUT_MS 120000

/* The reply, which the caller deletes; or NULL if nothing listens. */
static cJSON *call(const struct daemon *daemon, const char *op, const char *flag)
{
    cupj_result *result;
    cupj_status status = cupj_call(daemon->client, op, flag, NULL, 0, CALL_TIMEOUT_MS, &result);
    if (status != CUPJ_OK && status != CUPJ_NO_DAEMON)
        fail("%s: %s", op, cupj_result_message(result));
    cJSON *reply = status == CUPJ_OK ? cJSON_Parse(cupj_result_json(result)) : NULL;
    cupj_result_free(result);
    return reply;
}

static _Noreturn void become_daemon(const char *socket, const char *flag)
{
    char *program = sibling_path("../bin/cupjd");
    int log = open(LOG_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    require(log >= 0 && dup2(log, STDERR_FILENO) >= 0, LOG_FILE);
    execl(program, program, "--socket", socket, flag, NULL);
    fail("cannot run %s", program);
}

static _Noreturn void fail_with_log(const char *problem)
{
    struct buffer log = {0};
    buffer_read(&log, open(LOG_FILE, O_RDONLY | O_CLOEXEC), SIZE_MAX);
    fail("cupjd %s. Its log:\n%s", problem, buffer_text(&log));
}

static const cJSON *default_toolkit(const cJSON *ping)
{
    const cJSON *toolkit;
    cJSON_ArrayForEach (toolkit, json_member(ping, "toolkits"))
        if (cJSON_IsTrue(json_member(toolkit, "default")) && json_member(toolkit, "library"))
            return toolkit;
    fail_with_log("has no working toolkit");
}

struct daemon daemon_start(const char *flag)
{
    struct daemon daemon = {.socket = scratch_path("cupjd.sock"), .pid = process_fork()};
    if (daemon.pid == 0)
        become_daemon(daemon.socket, flag);
    daemon.client = cupj_client_new(daemon.socket);
    while (!(daemon.ping = call(&daemon, "ping", "wait"))) {
        if (waitpid(daemon.pid, NULL, WNOHANG) != 0)
            fail_with_log("did not start");
        time_sleep(POLL_SECONDS);
    }
    daemon.toolkit = default_toolkit(daemon.ping);

    const char *library = json_text(daemon.toolkit, "library");
    char *beside = format_text("%.*s../include", (int)(basename(library) - library), library);
    daemon.headers = realpath(beside, NULL);
    require(daemon.headers, beside);
    free(beside);
    return daemon;
}

void daemon_stop(struct daemon *daemon)
{
    cJSON_Delete(call(daemon, "stop", NULL));
    cupj_client_free(daemon->client);
    int status;
    if (waitpid(daemon->pid, &status, 0) != daemon->pid || status != 0)
        fail_with_log("did not stop cleanly");
    cJSON_Delete(daemon->ping);
    free(daemon->socket);
    free(daemon->headers);
}

void daemon_clear(const struct daemon *daemon)
{
    cJSON_Delete(call(daemon, "clear", NULL));
}

double daemon_stat(const struct daemon *daemon, const char *group, const char *name)
{
    cJSON *stats = call(daemon, "stats", NULL);
    if (!stats)
        fail_with_log("has gone");
    const cJSON *figure = json_member(json_member(stats, group), name);
    double value = figure ? figure->valuedouble : -1;
    cJSON_Delete(stats);
    return value;
}

bool daemon_await(const struct daemon *daemon, const char *group, const char *name, double least,
                  double seconds)
{
    double deadline = time_now() + seconds;
    while (daemon_stat(daemon, group, name) < least) {
        if (time_now() > deadline)
            return false;
        time_sleep(POLL_SECONDS);
    }
    return true;
}

double daemon_memory(const struct daemon *daemon, const char *key)
{
    char *path = format_text("/proc/%d/status", daemon->pid);
    char *kibibytes = file_field(path, key);
    double bytes = kibibytes ? strtod(kibibytes, NULL) * 1024 : 0;
    free(kibibytes);
    free(path);
    return bytes;
}

void daemon_expect(cupj_client *client, const cupj_request *request, const char *tier,
                   size_t *reply_size)
{
    cupj_result *result;
    if (cupj_build(client, request, -1, &result) != CUPJ_OK)
        fail("a build failed: %s\n%s", cupj_result_message(result), cupj_result_log(result));
    if (strcmp(cupj_result_cache(result), tier) != 0 || cupj_image_size(result, 0) == 0)
        fail("expected an image from \"%s\", and got %s", tier, cupj_result_json(result));
    if (reply_size)
        *reply_size = strlen(cupj_result_json(result)) + 1 + cupj_image_size(result, 0);
    cupj_result_free(result);
}

#define CAPTURE_MS 50

static int open_socket(const char *path, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address->sun_path)
        fail("%s is too long for a socket; set TMPDIR", path);
    memcpy(address->sun_path, path, strlen(path) + 1);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(fd >= 0, "socket");
    return fd;
}

/* A listener takes the place of any earlier one at `path`. */
static int wire_listen(const char *path)
{
    struct sockaddr_un address;
    int fd = open_socket(path, &address);
    unlink(path);
    require(bind(fd, (struct sockaddr *)&address, sizeof address) == 0, path);
    require(listen(fd, SOMAXCONN) == 0, path);
    return fd;
}

static int wire_connect(const char *path)
{
    struct sockaddr_un address;
    int fd = open_socket(path, &address);
    require(connect(fd, (struct sockaddr *)&address, sizeof address) == 0, path);
    return fd;
}

/* The library sends to a listener that never answers, and gives up. */
struct buffer wire_capture(const cupj_request *request)
{
    char *path = scratch_path("capture.sock");
    int listener = wire_listen(path);
    cupj_client *client = cupj_client_new(path);
    cupj_result *result;
    if (cupj_build(client, request, CAPTURE_MS, &result) != CUPJ_TIMEOUT)
        fail("cannot capture a request: %s", cupj_result_message(result));
    cupj_result_free(result);
    cupj_client_free(client);

    struct buffer bytes = {0};
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    require(fd >= 0 && buffer_read(&bytes, fd, SIZE_MAX), path);
    close(fd);
    close(listener);
    free(path);

    /* A connection opens with one line that says whose it is. */
    const char *rest = strchrnul(buffer_text(&bytes), '\n');
    struct buffer alone = {0};
    buffer_add_bytes(&alone, bytes_after(buffer_bytes(&bytes), (size_t)(rest - bytes.data) + 1));
    buffer_free(&bytes);
    return alone;
}

static struct buffer read_line(int fd)
{
    struct buffer line = {0};
    for (char c; read_fully(fd, &c, 1) && c != '\n';)
        buffer_add_char(&line, c);
    return line;
}

struct buffer wire_stamped_paths(const char *socket, const cupj_request *request)
{
    struct buffer sent = wire_capture(request);
    int fd = wire_connect(socket);
    write_fully(fd, sent.data, sent.size);

    struct buffer line = read_line(fd), paths = {0};
    cJSON *ask = cJSON_Parse(buffer_text(&line));
    size_t size = (size_t)json_number(json_member(ask, "paths"), "bytes");
    char *room = buffer_reserve(&paths, size);
    if (strcmp(json_text(ask, "want"), "stamps") != 0 || !room || !read_fully(fd, room, size))
        fail("expected an ask for stamps, and got %s", buffer_text(&line));
    paths.size = size;

    cJSON_Delete(ask);
    buffer_free(&line);
    buffer_free(&sent);
    close(fd);
    return paths;
}

#define ECHO_MOST_BYTES 65536

#define SOCKET "echo.sock"

static _Thread_local char bytes[ECHO_MOST_BYTES];

typedef void server(int listener, struct echo_sizes sizes);

static void serve_blocking(int listener, struct echo_sizes sizes)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    while (read_fully(fd, bytes, sizes.request))
        write_fully(fd, bytes, sizes.reply);
}

struct peer {
    uv_pipe_t pipe;
    size_t received;
};

struct peers {
    struct echo_sizes sizes;
    struct peer all[MOST_THREADS];
    size_t count;
};

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer)
{
    (void)handle, (void)suggested;
    *buffer = uv_buf_init(bytes, sizeof bytes);
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer)
{
    const struct peers *peers = stream->loop->data;
    struct peer *peer = stream->data;
    if (count < 0) {
        uv_close((uv_handle_t *)stream, NULL);
        return;
    }
    peer->received += count;
    if (peer->received < peers->sizes.request)
        return;
    peer->received = 0;
    /* A client has one request in flight, so the socket always has room for the reply. */
    uv_buf_t reply = uv_buf_init(buffer->base, peers->sizes.reply);
    if (uv_try_write(stream, &reply, 1) != (int)reply.len)
        fail("the echo server cannot reply");
}

static void on_connection(uv_stream_t *listener, int status)
{
    struct peers *peers = listener->loop->data;
    struct peer *peer = &peers->all[peers->count++];
    uv_stream_t *stream = (uv_stream_t *)&peer->pipe;
    uv_pipe_init(listener->loop, &peer->pipe, false);
    stream->data = peer;
    if (status || uv_accept(listener, stream) || uv_read_start(stream, on_allocate, on_read))
        fail("the echo server cannot accept");
}

static void serve_libuv(int listener, struct echo_sizes sizes)
{
    struct peers peers = {.sizes = sizes};
    uv_loop_t loop = {.data = &peers};
    uv_pipe_t pipe;
    if (uv_loop_init(&loop) || uv_pipe_init(&loop, &pipe, false) || uv_pipe_open(&pipe, listener) ||
        uv_listen((uv_stream_t *)&pipe, SOMAXCONN, on_connection))
        fail("the echo server cannot listen");
    uv_run(&loop, UV_RUN_DEFAULT);
}

static pid_t start(server *serve, struct echo_sizes sizes)
{
    if (sizes.request > ECHO_MOST_BYTES || sizes.reply > ECHO_MOST_BYTES)
        fail("a message is too large to echo");
    int listener = wire_listen(SOCKET);
    pid_t pid = process_fork();
    if (pid == 0) {
        serve(listener, sizes);
        _exit(EXIT_SUCCESS);
    }
    close(listener);
    return pid;
}

pid_t echo_start_blocking(struct echo_sizes sizes)
{
    return start(serve_blocking, sizes);
}

pid_t echo_start_libuv(struct echo_sizes sizes)
{
    return start(serve_libuv, sizes);
}

struct echo_client echo_connect(struct echo_sizes sizes)
{
    return (struct echo_client){wire_connect(SOCKET), sizes};
}

void echo_call(void *client)
{
    const struct echo_client *self = client;
    write_fully(self->fd, bytes, self->sizes.request);
    if (!read_fully(self->fd, bytes, self->sizes.reply))
        fail("the echo server has gone");
}
