#include "daemon/fleet/parts.h"

#include <stdlib.h>
#include <string.h>

#define PART_BYTES MIB

/* Parts of one value that are on their way at once. Other commands pass between them. */
enum {
    WINDOW = 4
};

struct convoy {
    struct store *store;
    char name[DIGEST_HEX_SIZE];
    const char *source; /* of an upload */
    char *destination;  /* of a download */
    size_t size, begun, unanswered;
    bool failed;
    parts_callback *callback;
    void *context;
};

struct parcel {
    struct convoy *convoy;
    size_t offset, size;
};

struct key {
    char text[sizeof FLEET_FORMAT ":part::" + DIGEST_HEX_SIZE + 20];
};

static void go_on(struct convoy *convoy);

/* It has no braces, so the parts spread over a cluster's shards. */
static struct key key_at(const struct convoy *convoy, size_t offset)
{
    struct key key;
    snprintf(key.text, sizeof key.text, FLEET_FORMAT ":part:%s:%zu", convoy->name,
             offset / PART_BYTES);
    return key;
}

static void on_part_answered(void *context, const redisReply *reply)
{
    struct parcel *parcel = context;
    struct convoy *convoy = parcel->convoy;
    if (convoy->source)
        convoy->failed |= !reply || reply_is_error(reply, "");
    else if (reply_string(reply).size == parcel->size)
        memcpy(convoy->destination + parcel->offset, reply->str, parcel->size);
    else
        convoy->failed = true;
    convoy->unanswered--;
    free(parcel);
    go_on(convoy);
}

static void begin_part(struct convoy *convoy)
{
    size_t left = convoy->size - convoy->begun;
    struct parcel *parcel = NEW(struct parcel);
    *parcel = (struct parcel){convoy, convoy->begun, left < PART_BYTES ? left : PART_BYTES};
    convoy->begun += parcel->size;
    convoy->unanswered++;
    struct key key = key_at(convoy, parcel->offset);
    struct buffer command = convoy->source
                                ? REDIS_COMMAND(bytes_of("SET"), bytes_of(key.text),
                                                {convoy->source + parcel->offset, parcel->size},
                                                bytes_of("EX"), bytes_of(KEPT_SECONDS))
                                : REDIS_COMMAND(bytes_of("GET"), bytes_of(key.text));
    store_send(convoy->store, key.text, command, on_part_answered, parcel);
}

/* They would keep a store full that evicts nothing. */
static void remove_parts(const struct convoy *convoy)
{
    for (size_t offset = 0; offset < convoy->begun; offset += PART_BYTES) {
        struct key key = key_at(convoy, offset);
        store_send(convoy->store, key.text, REDIS_COMMAND(bytes_of("DEL"), bytes_of(key.text)),
                   NULL, NULL);
    }
}

static void go_on(struct convoy *convoy)
{
    while (!convoy->failed && convoy->begun < convoy->size && convoy->unanswered < WINDOW)
        begin_part(convoy);
    if (convoy->unanswered)
        return;
    if (convoy->failed && convoy->source)
        remove_parts(convoy);
    convoy->callback(convoy->context, !convoy->failed);
    free(convoy);
}

static void set_out(struct convoy plan, const struct digest *name)
{
    struct convoy *convoy = NEW(struct convoy);
    *convoy = plan;
    digest_hex(convoy->name, name->bytes, sizeof name->bytes);
    go_on(convoy);
}

void parts_put(struct store *store, const struct digest *name, struct bytes bytes,
               parts_callback *callback, void *context)
{
    set_out((struct convoy){store, .source = bytes.data, .size = bytes.size, .callback = callback,
                            .context = context},
            name);
}

void parts_get(struct store *store, const struct digest *name, char *out, size_t size,
               parts_callback *callback, void *context)
{
    set_out((struct convoy){store, .destination = out, .size = size, .callback = callback,
                            .context = context},
            name);
}
