#include "daemon/fleet/parts.h"

#include <stdlib.h>
#include <string.h>

#define PART_BYTES MIB

/* Parts of one value that are on their way at once. Other commands pass between them. */
enum {
    WINDOW = 4
};

struct transfer {
    struct store *store;
    char name[DIGEST_HEX_SIZE];
    const char *source; /* of an upload */
    const char *owner;  /* of an upload */
    char *destination;  /* of a download */
    size_t size, begun, unanswered;
    uint64_t deadline; /* by loop_now() */
    bool failed, store_is_full;
    parts_callback *callback;
    void *context;
};

struct part_command {
    struct transfer *transfer;
    size_t offset, size;
};

struct key {
    char text[sizeof FLEET_FORMAT ":part::" + DIGEST_HEX_SIZE + 20];
};

static void go_on(struct transfer *transfer);

/* It has no braces, so the parts spread over a cluster's shards. */
static struct key key_at(const struct transfer *transfer, size_t offset)
{
    struct key key;
    snprintf(key.text, sizeof key.text, FLEET_FORMAT ":part:%s:%zu", transfer->name,
             offset / PART_BYTES);
    return key;
}

static void on_part_answered(void *context, const redisReply *reply)
{
    struct part_command *part = context;
    struct transfer *transfer = part->transfer;
    transfer->store_is_full |= reply_is_error(reply, "OOM ");
    if (transfer->source)
        transfer->failed |= !reply || reply_is_error(reply, "");
    else if (reply_string(reply).size == part->size)
        memcpy(transfer->destination + part->offset, reply->str, part->size);
    else
        transfer->failed = true;
    transfer->unanswered--;
    free(part);
    go_on(transfer);
}

static void begin_part(struct transfer *transfer)
{
    size_t left = transfer->size - transfer->begun;
    struct part_command *part = NEW(struct part_command);
    *part = (struct part_command){transfer, transfer->begun, left < PART_BYTES ? left : PART_BYTES};
    transfer->begun += part->size;
    transfer->unanswered++;
    struct key key = key_at(transfer, part->offset);
    struct buffer command = transfer->source
                                ? REDIS_COMMAND(bytes_of("SET"), bytes_of(key.text),
                                                {transfer->source + part->offset, part->size},
                                                bytes_of("EX"), bytes_of(KEPT_SECONDS))
                                : REDIS_COMMAND(bytes_of("GET"), bytes_of(key.text));
    store_send(transfer->store, key.text, command, on_part_answered, part);
}

static void finish(struct transfer *transfer)
{
    transfer->callback(transfer->context, !transfer->failed);
    free(transfer);
}

/* The parts of a failed upload would keep a store full that evicts nothing. But another node may
 * have stored the same, so they stay if their owner exists. A node that is about to refer to
 * them is not seen, and its result is then a miss. */
static void on_owner_sought(void *context, const redisReply *reply)
{
    struct transfer *transfer = context;
    for (size_t at = 0; at < transfer->begun && reply_is_number(reply, 0); at += PART_BYTES) {
        struct key key = key_at(transfer, at);
        store_send(transfer->store, key.text, REDIS_COMMAND(bytes_of("DEL"), bytes_of(key.text)),
                   NULL, NULL);
    }
    finish(transfer);
}

static void go_on(struct transfer *transfer)
{
    transfer->failed |= transfer->begun < transfer->size && loop_now() > transfer->deadline;
    while (!transfer->failed && transfer->begun < transfer->size && transfer->unanswered < WINDOW)
        begin_part(transfer);
    if (transfer->unanswered)
        return;
    if (transfer->store_is_full && transfer->source)
        store_send(transfer->store, transfer->owner,
                   REDIS_COMMAND(bytes_of("EXISTS"), bytes_of(transfer->owner)), on_owner_sought,
                   transfer);
    else
        finish(transfer);
}

static void transfer_start(struct transfer plan, const struct digest *name)
{
    struct transfer *transfer = NEW(struct transfer);
    *transfer = plan;
    digest_hex(transfer->name, name->bytes, sizeof name->bytes);
    go_on(transfer);
}

void parts_put(struct store *store, const struct digest *name, const char *owner,
               struct bytes bytes, parts_callback *callback, void *context)
{
    transfer_start((struct transfer){store, .source = bytes.data, .owner = owner,
                                     .size = bytes.size, .deadline = UINT64_MAX,
                                     .callback = callback, .context = context},
                   name);
}

void parts_get(struct store *store, const struct digest *name, char *out, size_t size,
               uint64_t deadline, parts_callback *callback, void *context)
{
    transfer_start((struct transfer){store, .destination = out, .size = size, .deadline = deadline,
                                     .callback = callback, .context = context},
                   name);
}
