/* One message from a client, from its first byte until it has been dealt with. */
#pragma once

#include "daemon/base/arena.h"
#include "daemon/base/channel.h"
#include "daemon/server/json_check.h"
#include "proto/message.h"

/* A message of this size is copied, and is never refused for want of room. */
#define SMALL_MESSAGE_BYTES (64 * KIB)

struct incoming {
    struct link link;    /* in its connection's list */
    struct arena *arena; /* it lies in this, and a task may keep that for longer */
    size_t bytes;        /* of the message */
    size_t cost;         /* in memory, roughly */
    uint64_t began_ns;
    bool is_program; /* it counts among its user's */

    struct bytes line;
    char id[JSON_ID_SIZE];
    struct message message;
    struct error error;

    /* Ends the work on it, if its connection closes. NULL while another thread may have it. */
    loop_callback *cancel;
    void *context;
};

/* Once, before the first message. */
void incoming_set_up(void);
/* Takes a line of `size` bytes from the channel's input. */
struct incoming *incoming_new(struct channel *channel, size_t size, bool newline);
/* Sets `id`, and `message` or `error`. May run off the loop. */
void incoming_parse(struct incoming *incoming);
/* The channel's input must have all of them. */
void incoming_take_blobs(struct incoming *incoming, struct channel *channel);
