/* A stream socket with an input buffer and an output queue.
 *
 * libuv's streams would queue without telling how much, and could not tell a half-close from a
 * hang-up. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/loop.h"

struct channel {
    int fd;
    struct buffer input; /* from `consumed` on */
    size_t consumed;
    size_t queued; /* bytes not yet sent */
    bool ended;    /* the peer sends no more */
    bool broken;   /* the peer is gone */
    bool paused;
    bool takes_descriptor; /* its owner sets this for the next read */
    int passed;            /* what came with that, which its owner then takes; or -1 */

    struct watch *watch;
    struct link output;
    loop_callback *changed;
    void *context;
};

/* Takes `fd`. changed(context) is called from the loop when any of the state above may differ. Once
 * the channel is broken, its owner must close it. */
void channel_open(struct channel *channel, int fd, loop_callback *changed, void *context);
/* Safe to repeat. */
void channel_close(struct channel *channel);
void channel_pause(struct channel *channel, bool paused);
/* Whether a peer that sends no more has closed altogether. */
bool channel_has_hung_up(const struct channel *channel);

struct bytes channel_input(const struct channel *channel);
void channel_consume(struct channel *channel, size_t size);
/* Consumes `size` bytes and returns them, without a copy if they are many. The caller owns the
 * buffer; `taken` points into it. */
struct buffer channel_take(struct channel *channel, size_t size, struct bytes *taken);

/* Takes `message`. */
void channel_send(struct channel *channel, struct buffer message);
