/* Turns a message into a typed command. Nothing past this point sees JSON. */
#pragma once

#include "daemon/build/request.h"
#include "daemon/files/client.h"
#include "daemon/server/fields.h"
#include "daemon/server/tenants.h"
#include "daemon/toolkit/uploads.h"
#include "proto/message.h"

/* Work that a client does by itself. */
struct action {
    const char *kind, *name;
    struct bytes command, source;
    uint64_t lease_ms;
    bool raw, look_only, store_only;
    struct job *job;
};

enum op {
    OP_BUILD,
    OP_ANSWER,
    OP_PING,
    OP_STATS,
    OP_DEVICES,
    OP_INSPECT,
    OP_CLEAR,
    OP_STOP,
    OP_ADOPT,
    OP_BRING,
    OP_PROGRAM,
    OP_PROGRESS,
    OP_TENANT,
    OP_CHECKSUM,
    OP_EXPORT,
    OP_IMPORT,
    OP_SHARDS,
    OP_COUNT
};

struct command {
    enum op op;
    struct request build;
    struct answer answer;
    struct bytes stamps, contents;              /* answer, as it came */
    bool wait;                                  /* ping */
    bool prometheus;                            /* stats */
    struct input image;                         /* inspect */
    const char *library;                        /* adopt */
    struct offer offer;                         /* bring */
    struct bytes stamp, files[USER_FILE_COUNT]; /* bring, as it came */
    struct bytes checksum;                      /* checksum, which has a stamp too */
    struct introduction introduction;
    struct action action; /* program */
    struct progress progress;
    struct bytes results; /* answer and import, as they came */
    struct entry *entry;  /* import */
};

/* The op alone, which is known before the blobs are. -1 if there is none. */
int decode_op(const struct message *message);
/* `command` is zeroed, and will point into the message, its blobs and the arena. Also does the
 * hashing, and may run off the loop. */
bool decode_command(struct message *message, struct arena *arena, struct command *command,
                    struct error *error);
