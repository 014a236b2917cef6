/* The daemon's end of one worker process. It distrusts all that the worker sends. */
#pragma once

#include <sys/types.h>

#include "daemon/base/channel.h"
#include "daemon/pool/fork_server.h"
#include "proto/error.h"

enum worker_state {
    WORKER_IDLE,
    WORKER_BUSY,
    WORKER_ASKING, /* it waits for worker_answer() */
    WORKER_ENDING
};

struct worker;

/* An outcome's encoding, and the buffer that it lies in. */
struct delivery {
    struct buffer owner;
    struct bytes outcome;
};

struct worker_events {
    void (*started)(struct worker *worker);
    /* A NUL follows each path in `guesses`. */
    void (*asked)(struct worker *worker, const char *path, struct bytes guesses);
    /* Takes the delivery. */
    void (*finished)(struct worker *worker, struct delivery delivery);
    /* The worker is freed after this returns. `cause` says why it ended. */
    void (*ended)(struct worker *worker);
};

struct worker {
    enum worker_state state;
    struct fork_server *server;
    bool was_idle; /* it was not forked for its current job */
    bool started;  /* it has received that job */
    struct error cause;

    /* The pool's. */
    struct link link;
    struct pool *pool;
    struct worker_user *user; /* or NULL */
    char device[48];          /* the GPU whose context it holds, or "" */
    struct timer *unused;     /* ends it when it has been without a user for too long */

    struct child child;
    struct channel channel;
    const struct worker_events *events;
};

/* NULL, with errno set, on failure. */
struct worker *worker_new(struct fork_server *server, const struct worker_events *events);
/* These two take the frame. `fd`, or -1, stays the caller's. */
void worker_start(struct worker *worker, struct buffer frame, int fd);
void worker_answer(struct worker *worker, struct buffer frame);
/* ended() follows, from the loop. */
void worker_end(struct worker *worker);
/* Likewise, and `cause` is why. */
void worker_fail(struct worker *worker, const struct error *cause);

extern const struct error worker_nonsense;
