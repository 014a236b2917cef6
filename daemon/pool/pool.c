#include "daemon/pool/pool.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum {
    PARK_AFTER_MS = 20, /* a client that is there answers a thousand times faster */
    MOST_PARKED = 64,   /* for one user; each is a process */
    IDLE_WORKER_MS = 300 * 1000,
    IDLE_CONTEXT_MS = 30 * 1000
};

static void schedule(struct pool *pool);
static void on_retry(void *context);

void pool_init(struct pool *pool, const struct config *config)
{
    *pool = (struct pool){.config = config, .retry = timer_new(on_retry, pool)};
    queue_init(&pool->queue);
    queue_init(&pool->gpu_queue);
    list_init(&pool->workers);
}

void pool_close(struct pool *pool)
{
    timer_free(pool->retry);
    LIST_EACH (worker, struct worker, link, &pool->workers)
        worker_end(worker);
}

/* Takes the task out of the queue and off its worker. */
static struct task *detach(struct task *task)
{
    if (task->worker) {
        timer_stop(task->worker->patience);
        task->worker->task = NULL;
        task->worker = NULL;
    }
    queue_remove(&task->ticket);
    buffer_free(&task->frame);
    return task;
}

static void on_deadline(void *context)
{
    struct worker *worker = context;
    if (worker->state == WORKER_BUSY || worker->state == WORKER_ASKING) {
        error_set(&worker->cause, CODE_TIMEOUT, "%s: over the limit job_timeout (%g s)",
                  worker->state == WORKER_BUSY ? "the job's time"
                                               : "the wait for the client's files",
                  (double)worker->pool->config->job_timeout_ms / 1000);
        error_hint(&worker->cause, "raise cupjd's --job-timeout if the build needs longer");
    }
    worker_end(worker);
}

static void end_longest_parked(struct pool *pool, uid_t uid)
{
    LIST_EACH (worker, struct worker, link, &pool->workers) {
        if (worker->uid == uid && worker->state == WORKER_ASKING &&
            worker->task->ticket.state == TICKET_PARKED) {
            error_set(&worker->cause, CODE_TIMEOUT,
                      "the client did not serve its files, and %d other jobs of this user wait for "
                      "theirs",
                      MOST_PARKED);
            worker_end(worker);
            return;
        }
    }
}

static void on_patience(void *context)
{
    struct worker *worker = context;
    struct pool *pool = worker->pool;
    queue_set(&worker->task->ticket, TICKET_PARKED);
    if (queue_count(&pool->queue, worker->uid, TICKET_PARKED) > MOST_PARKED)
        end_longest_parked(pool, worker->uid);
    schedule(pool);
}

static void on_asked(struct worker *worker, const char *path)
{
    if (!worker->task || !worker->task->asked) {
        worker_end(worker);
        return;
    }
    timer_start(worker->patience, PARK_AFTER_MS);
    worker->task->asked(worker->task, path);
}

void pool_answer(struct task *task, struct buffer frame)
{
    timer_stop(task->worker->patience);
    if (task->ticket.state == TICKET_PARKED)
        queue_set(&task->ticket, TICKET_RUNNING);
    worker_answer(task->worker, frame);
}

/* A spare would keep a server alive that nobody needs any more. */
static void end_stale_spares(struct pool *pool)
{
    LIST_EACH (worker, struct worker, link, &pool->workers)
        if (worker->state == WORKER_IDLE && !worker->device[0] && worker->server->stale)
            worker_end(worker);
}

static void on_finished(struct worker *worker, struct delivery delivery)
{
    struct pool *pool = worker->pool;
    if (worker->device[0] && pool->config->gpu == GPU_HOLD)
        timer_stop(worker->deadline);
    else
        timer_start(worker->deadline, worker->device[0] ? IDLE_CONTEXT_MS : IDLE_WORKER_MS);
    list_move_to_end(&pool->workers, &worker->link);

    struct task *task = worker->task ? detach(worker->task) : NULL;
    schedule(pool);
    if (task)
        task->finished(task, delivery);
    else
        buffer_free(&delivery.owner);
    end_stale_spares(pool);
}

static void on_ended(struct worker *worker)
{
    struct pool *pool = worker->pool;
    struct task *task = worker->task ? detach(worker->task) : NULL;
    list_remove(&worker->link);
    timer_free(worker->deadline);
    timer_free(worker->patience);
    /* A worker that died while it was idle is no fault of the job that it was then given. */
    bool never_began =
        worker->was_idle && !worker->started && worker->cause.code == CODE_WORKER_DIED;
    pool->deaths += task && !never_began;
    if (task)
        task->failed(task, never_began ? NULL : &worker->cause);
    schedule(pool);
}

static void on_started(struct worker *worker);

static const struct worker_events events = {on_started, on_asked, on_finished, on_ended};

static struct worker *worker_of_device(const struct pool *pool, const char *device)
{
    LIST_EACH (worker, struct worker, link, &pool->workers)
        if (strcmp(worker->device, device) == 0)
            return worker;
    return NULL;
}

static struct worker *idle_worker(struct pool *pool, const struct fork_server *server,
                                  const char *device)
{
    if (device[0])
        return worker_of_device(pool, device);
    LIST_EACH (worker, struct worker, link, &pool->workers)
        if (worker->state == WORKER_IDLE && worker->server == server && !worker->device[0])
            return worker;
    return NULL;
}

static struct worker *new_worker(struct pool *pool, struct fork_server *server, const char *device)
{
    struct worker *worker = worker_new(server, &events);
    if (!worker)
        return NULL;
    worker->pool = pool;
    snprintf(worker->device, sizeof worker->device, "%s", device);
    worker->deadline = timer_new(on_deadline, worker);
    worker->patience = timer_new(on_patience, worker);
    list_append(&pool->workers, &worker->link);
    return worker;
}

/* Forks a spare for the next job, which then need not wait for a fork and a sandbox. */
static void on_started(struct worker *worker)
{
    struct fork_server *server = worker->server;
    if (!server->has_toolkit || server->stale || idle_worker(worker->pool, server, ""))
        return;
    struct worker *spare = new_worker(worker->pool, server, "");
    if (spare) {
        spare->was_idle = true;
        timer_start(spare->deadline, IDLE_WORKER_MS);
    }
}

/* False, with errno set, if there is no worker to be had. */
static bool start(struct pool *pool, struct task *task)
{
    struct worker *worker = idle_worker(pool, task->server, task->device);
    if (!worker && !(worker = new_worker(pool, task->server, task->device)))
        return false;
    worker->uid = task->uid;
    worker->task = task;
    task->worker = worker;
    task->started_at = loop_now();
    if (task->runs)
        ++*task->runs;
    task->runs = NULL;
    queue_set(&task->ticket, TICKET_RUNNING);
    list_move_to_end(&pool->workers, &worker->link);
    timer_start(worker->deadline, pool->config->job_timeout_ms);
    worker_start(worker, buffer_move(&task->frame), task->fd);
    return true;
}

/* A worker that is still ending counts as busy, so a GPU never has two contexts of ours. */
static struct task *next_gpu_task(struct pool *pool)
{
    LIST_EACH (user, struct lane, link, &pool->gpu_queue.below) {
        LIST_EACH (lane, struct lane, link, &user->below) {
            struct task *task = LIST_FIRST(struct task, ticket.link, &lane->below);
            struct worker *worker = task ? worker_of_device(pool, task->device) : NULL;
            if (task && (!worker || worker->state == WORKER_IDLE))
                return task;
        }
    }
    return NULL;
}

static struct task *next_task(struct pool *pool)
{
    struct ticket *ticket = pool_has_free_slot(pool) ? queue_next(&pool->queue) : NULL;
    return ticket ? OWNER(ticket, struct task, ticket) : next_gpu_task(pool);
}

/* It calls nobody back, so it is safe from anywhere. A task that cannot start fails from the loop.
 */
static void schedule(struct pool *pool)
{
    struct task *task;
    while ((task = next_task(pool)) && start(pool, task))
        continue;
    if (task)
        timer_start(pool->retry, 0);
}

static void on_retry(void *context)
{
    struct pool *pool = context;
    struct task *task = next_task(pool);
    if (task && !start(pool, task)) {
        struct error error;
        error_set(&error, CODE_BUSY, "no worker could be started: %s", strerror(errno));
        detach(task)->failed(task, &error);
    }
    schedule(pool);
}

static struct lane *queue_of(struct pool *pool, const struct task *task)
{
    return task->device[0] ? &pool->gpu_queue : &pool->queue;
}

bool pool_submit(struct pool *pool, struct task *task)
{
    if (queue_count(queue_of(pool, task), task->uid, TICKET_WAITING) >= LIMIT_QUEUE) {
        struct error error;
        error_limit(&error, CODE_BUSY, "this user's waiting jobs", LIMIT_QUEUE);
        error_hint(&error, "try again when some of them have finished");
        detach(task)->failed(task, &error);
        return false;
    }
    queue_add(queue_of(pool, task), &task->ticket, task->uid, task->connection);
    schedule(pool);
    return true;
}

void pool_cancel(struct pool *pool, struct task *task)
{
    struct worker *worker = task->worker;
    detach(task);
    /* A context costs more to make again than a job on it takes to finish. */
    if (worker && !worker->device[0])
        worker_end(worker);
    if (worker)
        schedule(pool);
}

bool pool_is_held_up(const struct task *task)
{
    return task->ticket.lane && !task->worker && task->ticket.lane->tickets[TICKET_PARKED];
}

void pool_move(struct pool *pool, struct task *task, uid_t uid, uint64_t connection)
{
    if (!pool_is_held_up(task))
        return;
    queue_remove(&task->ticket);
    queue_add(queue_of(pool, task), &task->ticket, task->uid = uid, task->connection = connection);
    schedule(pool);
}

bool pool_has_free_slot(const struct pool *pool)
{
    return pool->queue.tickets[TICKET_RUNNING] < pool->config->workers;
}

bool pool_holds_context(const struct pool *pool, const char *device)
{
    const struct worker *worker = worker_of_device(pool, device);
    return worker && worker->state != WORKER_ENDING;
}
