/* The worker processes. A toolkit's worker runs one job, and a spare is kept ready for the next. A
 * GPU has one worker, which holds its context and runs one job after another. */
#pragma once

#include "daemon/base/config.h"
#include "daemon/pool/worker.h"

/* Whoever has taken a worker. After finished() or died(), the worker is the pool's again. */
struct worker_user {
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
