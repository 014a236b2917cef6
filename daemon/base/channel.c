#include "daemon/base/channel.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "daemon/base/descriptor.h"

#define SMALL_READ (8 * KIB)
#define LARGE_READ (256 * KIB)

struct chunk {
    struct link link;
    struct buffer message;
    size_t sent;
};

static void chunk_free(struct chunk *chunk)
{
    list_remove(&chunk->link);
    buffer_free(&chunk->message);
    free(chunk);
}

static void update_watch(struct channel *channel)
{
    bool reading = !channel->paused && !channel->ended;
    watch_set(channel->watch,
              UV_DISCONNECT | (reading ? UV_READABLE : 0) | (channel->queued ? UV_WRITABLE : 0));
}

/* How much of `bytes` is dealt with: all of it, if the peer takes no more. */
static size_t send_some(struct channel *channel, struct bytes bytes)
{
    ssize_t sent = send(channel->fd, bytes.data, bytes.size, MSG_NOSIGNAL);
    if (sent >= 0)
        return (size_t)sent;
    return errno == EAGAIN || errno == EINTR || errno == ENOBUFS ? 0 : bytes.size;
}

static void flush(struct channel *channel)
{
    LIST_EACH (chunk, struct chunk, link, &channel->output) {
        size_t sent = send_some(channel, bytes_after(buffer_bytes(&chunk->message), chunk->sent));
        chunk->sent += sent;
        channel->queued -= sent;
        if (chunk->sent < chunk->message.size)
            return;
        chunk_free(chunk);
    }
}

/* One read a turn, so that a busy peer cannot keep the loop from the others. */
static bool receive(struct channel *channel)
{
    struct buffer *input = &channel->input;
    buffer_drop_front(input, channel->consumed);
    channel->consumed = 0;
    char *end = buffer_reserve(input, input->size < SMALL_READ / 2 ? SMALL_READ : LARGE_READ);
    if (!end)
        memory_exhausted();
    size_t room = input->capacity - input->size - 1;
    room = room < LARGE_READ ? room : LARGE_READ;
    ssize_t got = channel->takes_descriptor && descriptor_can_discard()
                      ? descriptor_receive(channel->fd, end, room, &channel->passed)
                      : recv(channel->fd, end, room, 0);
    channel->takes_descriptor &= got <= 0;
    if (got > 0)
        input->size += (size_t)got;
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        channel->ended = true;
    return got > 0;
}

static void on_events(void *context, int events)
{
    struct channel *channel = context;
    if (events & UV_WRITABLE)
        flush(channel);
    /* What a peer sent before it left is still delivered. */
    bool received = events & UV_READABLE && receive(channel);
    channel->broken = events & UV_DISCONNECT && !received;
    update_watch(channel);
    channel->changed(channel->context);
}

void channel_open(struct channel *channel, int fd, loop_callback *changed, void *context)
{
    *channel = (struct channel){.fd = fd, .passed = -1, .changed = changed, .context = context};
    channel->watch = watch_new(fd, on_events, channel);
    list_init(&channel->output);
    update_watch(channel);
}

void channel_close(struct channel *channel)
{
    watch_free(channel->watch);
    channel->watch = NULL;
    LIST_EACH (chunk, struct chunk, link, &channel->output)
        chunk_free(chunk);
    buffer_free(&channel->input);
    channel->consumed = channel->queued = 0;
    channel->ended = channel->broken = true;
}

void channel_pause(struct channel *channel, bool paused)
{
    channel->paused = paused;
    if (channel->watch)
        update_watch(channel);
}

/* The loop reports a close as a half-close first, and only on its next turn as a hang-up. */
bool channel_has_hung_up(const struct channel *channel)
{
    struct pollfd peer = {.fd = channel->fd};
    return channel->ended && poll(&peer, 1, 0) == 1 && peer.revents & POLLHUP;
}

struct bytes channel_input(const struct channel *channel)
{
    return bytes_after(buffer_bytes(&channel->input), channel->consumed);
}

void channel_consume(struct channel *channel, size_t size)
{
    channel->consumed += size;
    if (channel->consumed == channel->input.size && channel->input.capacity > 2 * SMALL_READ) {
        buffer_free(&channel->input);
        channel->consumed = 0;
    }
}

struct buffer channel_take(struct channel *channel, size_t size, struct bytes *taken)
{
    struct bytes input = channel_input(channel);
    struct buffer owner = {0};
    if (size > LARGE_READ) {
        owner = buffer_move(&channel->input);
        channel->consumed = 0;
        buffer_add_bytes(&channel->input, bytes_after(input, size));
        *taken = (struct bytes){input.data, size};
    } else {
        buffer_add(&owner, input.data, size);
        channel_consume(channel, size);
        *taken = buffer_bytes(&owner);
    }
    return memory_take(&owner);
}

void channel_send(struct channel *channel, struct buffer message)
{
    message = memory_take(&message);
    size_t sent = !channel->watch   ? message.size
                  : channel->queued ? 0
                                    : send_some(channel, buffer_bytes(&message));
    if (sent == message.size) {
        buffer_free(&message);
        return;
    }
    struct chunk *chunk = NEW(struct chunk);
    *chunk = (struct chunk){.message = message, .sent = sent};
    list_append(&channel->output, &chunk->link);
    channel->queued += message.size - sent;
    update_watch(channel);
}
