#include "daemon/server/incoming.h"

#include <stdlib.h>

/* What a request costs besides its own bytes. */
#define OVERHEAD_BYTES (16 * KIB)

/* cJSON's many small allocations come from the arena of the message that this thread parses. */
static _Thread_local struct arena *json_arena;

static void *json_allocate(size_t size)
{
    return arena_take(json_arena, size);
}

static void json_keep(void *memory)
{
    (void)memory;
}

void incoming_set_up(void)
{
    cJSON_InitHooks(&(cJSON_Hooks){json_allocate, json_keep});
}

static const char *take(struct incoming *incoming, struct channel *channel, size_t size)
{
    struct bytes taken = {channel_input(channel).data, size};
    if (size <= SMALL_MESSAGE_BYTES) {
        taken.data = arena_text(incoming->arena, taken);
        channel_consume(channel, size);
    } else {
        arena_own(incoming->arena, free, channel_take(channel, size, &taken).data);
    }
    return taken.data;
}

struct incoming *incoming_new(struct channel *channel, size_t size, bool newline)
{
    struct arena *arena = arena_new();
    struct incoming *incoming = arena_zeroed(arena, 1, sizeof *incoming);
    incoming->arena = arena;
    incoming->began_ns = uv_hrtime();
    incoming->line = (struct bytes){take(incoming, channel, size + newline), size};
    incoming->bytes = size;
    incoming->cost = OVERHEAD_BYTES + 2 * size; /* cJSON copies the strings */
    return incoming;
}

void incoming_parse(struct incoming *incoming)
{
    json_arena = incoming->arena;
    if (json_check_line((char *)incoming->line.data, &incoming->line.size, incoming->id,
                        &incoming->error))
        message_parse(&incoming->message, incoming->line, &incoming->error);
}

void incoming_take_blobs(struct incoming *incoming, struct channel *channel)
{
    size_t size = incoming->message.blob_size;
    if (size)
        incoming->message.blobs = take(incoming, channel, size);
    incoming->bytes += size;
}
