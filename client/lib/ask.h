/* The daemon's ask about paths, and the answer to it. */
#pragma once

#include "client/lib/status.h"
#include "proto/message.h"

struct ask {
    uint64_t number;
    struct bytes paths; /* each with a NUL */
    uint64_t needed;    /* the paths after so many are only guesses */
    bool wants_contents, wants_folders;
};

/* Zero is an empty answer. */
struct answer {
    struct buffer stamps, contents;
};

/* `ask` points into the message's blobs. */
bool ask_decode(const struct message *message, struct ask *ask, struct error *error);
/* The caller owns the message, which is marked as failed if memory ran out. */
struct buffer answer_encode(const struct answer *answer, const struct ask *ask);
void answer_free(struct answer *answer);
