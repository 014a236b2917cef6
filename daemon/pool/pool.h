/* Runs jobs on worker processes: so many at once, each of a toolkit's in a process that has run
 * nothing, and each GPU's one at a time on the worker that holds its context. */
#pragma once

#include "daemon/base/config.h"
#include "daemon/pool/queue.h"
#include "daemon/pool/worker.h"

struct task {
    /* The caller sets these, and keeps what they point to until the task is over. */
    struct fork_server *server;
    const char *name;
    const char *device; /* a UUID, or "" */
    uid_t uid;
    uint64_t connection;
    struct buffer frame; /* the job; the pool takes it */
    int fd;              /* goes with the job, or -1 */
    uint64_t *runs;      /* counts one up when the job starts; or NULL */
    void (*asked)(struct task *task, const char *path);
    /* One of these two ends the task. `error` is NULL if the job never began, and can be
     * resubmitted. */
    void (*finished)(struct task *task, struct delivery delivery);
    void (*failed)(struct task *task, const struct error *error);

    struct ticket ticket;
    struct worker *worker;
    uint64_t started_at;
};

struct pool {
    const struct config *config;
    struct lane queue, gpu_queue;
    struct link workers;
    uint64_t deaths;
    struct timer *retry;
};

void pool_init(struct pool *pool, const struct config *config);
/* Ends every worker. There must be no task left. */
void pool_close(struct pool *pool);

/* False if the task has failed already, and failed() has been called. */
bool pool_submit(struct pool *pool, struct task *task);
/* No callback follows. Safe on a task that is over, or was never submitted. */
void pool_cancel(struct pool *pool, struct task *task);
/* Takes the frame, which answers what asked() asked. */
void pool_answer(struct task *task, struct buffer frame);
/* Whether the task waits behind another that its client does not feed. */
bool pool_is_held_up(const struct task *task);
/* Puts a waiting task in another connection's lane. */
void pool_move(struct pool *pool, struct task *task, uid_t uid, uint64_t connection);

bool pool_has_free_slot(const struct pool *pool);
bool pool_holds_context(const struct pool *pool, const char *device);
