/* The worker processes. A toolkit's worker runs one job, and a spare is kept ready for the next. A
 * GPU has one worker, which holds its context and runs one job after another.
 *
 * They are processes, since NVRTC does not scale across threads. Each job gets a fresh fork, since
 * NVRTC and nvJitLink keep some of a job's options for the life of a process. */
#pragma once

#include "daemon/base/channel.h"
#include "daemon/base/config.h"
#include "daemon/pool/fork_server.h"
#include "proto/protocol.h"

enum worker_state {
    WORKER_IDLE,
    WORKER_BUSY,
    WORKER_ASKING, /* it waits for worker_answer() */
    WORKER_ENDING
};

/* An outcome's encoding, and the buffer that it lies in. */
struct delivery {
    struct buffer owner;
    struct bytes outcome;
};

/* The daemon's end of one worker process. It distrusts all that the worker sends. */
struct worker {
    enum worker_state state;
    struct fork_server *server;
    bool was_idle;      /* it was not forked for its current job */
    bool started;       /* it has received that job */
    struct error cause; /* why it ends */

    struct link link;
    struct pool *pool;
    struct worker_user *user; /* or NULL */
    char device[48];          /* the GPU whose context it holds, or "" */
    struct timer *unused;     /* ends it when it has been without a user for too long */

    struct child child;
    struct channel channel;
};

/* These two take the frame. `fd`, or -1, stays the caller's. */
void worker_start(struct worker *worker, struct buffer frame, int fd);
void worker_answer(struct worker *worker, struct buffer frame);
/* Ends the worker. Its user's died() follows, from the loop, with `cause`. */
void worker_fail(struct worker *worker, const struct error *cause);

extern const struct error worker_nonsense;

/* Whoever has taken a worker. After finished() or died(), the worker is the pool's again. */
struct worker_user {
    /* A NUL follows each path in `guesses`. */
    void (*asked)(struct worker_user *user, const char *path, struct bytes guesses);
    void (*finished)(struct worker_user *user, struct delivery delivery); /* takes the delivery */
    /* `cause` is NULL if it died while it was idle, which is no fault of the job's. */
    void (*died)(struct worker_user *user, const struct error *cause);
};

struct pool {
    const struct config *config;
    struct link workers;
    struct link freed; /* the event of a GPU's worker becoming free */
};

void pool_init(struct pool *pool, const struct config *config);
/* Ends every worker. None may have a user. */
void pool_close(struct pool *pool);

/* An idle worker of `server`, or a new one; NULL with errno set if there is none to be had. For the
 * driver's server, `device` must be free. */
struct worker *pool_take(struct pool *pool, struct fork_server *server, const char *device,
                         struct worker_user *user);
/* For a job that is no longer wanted. No callback follows. */
void pool_abandon(struct worker *worker);
/* A spare would keep a fork server alive that nobody needs any more. */
void pool_end_stale_spares(struct pool *pool);

bool pool_device_is_free(const struct pool *pool, const char *device);
bool pool_holds_context(const struct pool *pool, const char *device);
size_t pool_spares(const struct pool *pool);
