/* The client behind a connection, as one who can be asked about files. */
#pragma once

#include <sys/types.h>

#include "daemon/base/digest.h"
#include "daemon/base/list.h"
#include "proto/stamp.h"

struct caller {
    uid_t uid;
    pid_t pid; /* 0 if it is in a PID namespace that the daemon cannot see into */
    uint64_t connection;
    /* Takes the message. */
    void (*send)(struct caller *caller, struct buffer message);

    struct link asks;
    uint64_t last_ask;
    bool mute;
};

/* One request of a caller's. */
struct origin {
    struct caller *caller;
    const char *id; /* JSON text */
    bool serves;    /* if not, every path is absent and nobody is asked */
};

struct answer {
    uint64_t number;
    size_t count;
    const struct stamp *stamps;
    /* One for each stamp; NULL if contents were not asked for. */
    const struct bytes *contents;
    const struct digest *digests;
};

struct ask {
    /* `answer` is NULL if none can come. This may be called before ask_send() returns. */
    void (*answered)(struct ask *ask, const struct answer *answer);
    struct link link;
    uint64_t number;
    size_t count;
    bool contents, pending;
};

void ask_send(struct ask *ask, const struct origin *origin, struct bytes paths, size_t count,
              bool contents);
/* Safe on a zeroed or answered ask. */
void ask_cancel(struct ask *ask);

/* False if the answer does not fit its ask. One to an ask that was cancelled is fine. */
bool caller_answer(struct caller *caller, const struct answer *answer);
/* No answer can come any more. */
void caller_mute(struct caller *caller);
