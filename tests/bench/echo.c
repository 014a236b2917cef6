#include "tests/bench/echo.h"

#include <stdlib.h>
#include <unistd.h>
#include <uv.h>

#include "tests/bench/system.h"
#include "tests/bench/timing.h"
#include "tests/bench/wire.h"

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
