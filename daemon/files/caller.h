/* The client behind a connection, as one who can be asked about files. */
#pragma once

#include <sys/types.h>

#include "daemon/base/digest.h"
#include "daemon/base/loop.h"
#include "proto/error.h"
#include "proto/stamp.h"

struct caller {
    uid_t uid;
    pid_t pid; /* 0 if it is in a PID namespace that the daemon cannot see into */
    uint64_t connection;
    /* Takes the message. */
    void (*send)(struct caller *caller, struct buffer message);
    size_t *buffered;     /* its user's count towards LIMIT_BUFFERED_BYTES */
    uint64_t patience_ms; /* for each answer */

    struct link asks; /* oldest first */
    uint64_t last_ask;
    struct timer *deadline; /* or NULL */
    bool unreachable;       /* no answer can come any more */
    struct link gone;       /* the event of its connection's closing */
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
    /* If none has come, `answer` is NULL and `failure` says why. */
    void (*answered)(struct ask *ask, const struct answer *answer);
    const struct error *failure;
    bool untimed;   /* its owner sets this if the wait has a deadline already */
    size_t guesses; /* and this, if so many of the last paths may turn out not to be needed */
    bool pending;

    struct link link;
    struct deferred deferred;
    uint64_t number, sent_at;
    size_t count;
    bool contents;
};

void ask_send(struct ask *ask, const struct origin *origin, struct bytes paths, size_t count,
              bool contents);
/* Safe on a zeroed or answered ask. */
void ask_cancel(struct ask *ask);
/* 0 unless it is pending. */
uint64_t ask_waited_ms(const struct ask *ask);

/* False if the answer does not fit its ask. One to an ask that was cancelled is fine. */
bool caller_answer(struct caller *caller, const struct answer *answer);
/* Fails its asks, now and from now on. */
void caller_give_up(struct caller *caller);
/* It must have no ask left. */
void caller_clear(struct caller *caller);
