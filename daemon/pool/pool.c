#include "daemon/pool/pool.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

enum {
    IDLE_SPARE_MS = 300 * 1000,
    IDLE_USERS_SPARE_MS = 10 * 1000, /* it runs the user's code, and takes no slot */
    IDLE_CONTEXT_MS = 30 * 1000
};

static struct worker *add_worker(struct pool *pool, struct fork_server *server, const char *device);

void pool_init(struct pool *pool, const struct config *config)
{
    pool->config = config;
    list_init(&pool->workers);
    list_init(&pool->freed);
}

void pool_close(struct pool *pool)
{
    LIST_EACH (worker, struct worker, link, &pool->workers) {
        assert(!worker->user);
        worker_end(worker);
    }
}

static bool has_gpu(const struct worker *worker)
{
    return worker->server->venue == VENUE_GPU;
}

static bool is_spare(const struct worker *worker)
{
    return worker->state == WORKER_IDLE && !has_gpu(worker);
}

static struct worker *spare_of(const struct pool *pool, const struct fork_server *server)
{
    LIST_EACH (worker, struct worker, link, &pool->workers)
        if (is_spare(worker) && worker->server == server)
            return worker;
    return NULL;
}

static struct worker *worker_of_device(const struct pool *pool, const char *device)
{
    LIST_EACH (worker, struct worker, link, &pool->workers)
        if (has_gpu(worker) && strcmp(worker->device, device) == 0)
            return worker;
    return NULL;
}

static struct worker_user *take_user(struct worker *worker)
{
    struct worker_user *user = worker->user;
    worker->user = NULL;
    return user;
}

/* Forks a spare for the next job, which then need not wait for a fork and a sandbox. */
static void on_started(struct worker *worker)
{
    if (has_gpu(worker) || worker->server->stale || spare_of(worker->pool, worker->server))
        return;
    struct worker *spare = add_worker(worker->pool, worker->server, "");
    if (spare) {
        spare->was_idle = true;
        timer_start(spare->unused, worker->server->is_users ? IDLE_USERS_SPARE_MS : IDLE_SPARE_MS);
    }
}

static void on_asked(struct worker *worker, const char *path, struct bytes guesses)
{
    if (worker->user)
        worker->user->asked(worker->user, path, guesses);
    else
        worker_end(worker);
}

void pool_end_stale_spares(struct pool *pool)
{
    LIST_EACH (worker, struct worker, link, &pool->workers)
        if (is_spare(worker) && worker->server->stale)
            worker_end(worker);
}

static void on_finished(struct worker *worker, struct delivery delivery)
{
    struct pool *pool = worker->pool;
    if (pool->config->gpu == GPU_HOLD)
        timer_stop(worker->unused);
    else
        timer_start(worker->unused, IDLE_CONTEXT_MS);
    struct worker_user *user = take_user(worker);
    if (user)
        user->finished(user, delivery);
    else
        buffer_free(&delivery.owner);
    pool_end_stale_spares(pool);
    defer_announce(&pool->freed);
}

static void on_ended(struct worker *worker)
{
    list_remove(&worker->link);
    timer_free(worker->unused);
    bool never_began =
        worker->was_idle && !worker->started && worker->cause.code == CODE_WORKER_DIED;
    struct worker_user *user = take_user(worker);
    if (user)
        user->died(user, never_began ? NULL : &worker->cause);
    defer_announce(&worker->pool->freed);
}

static void on_unused(void *worker)
{
    worker_end(worker);
}

static struct worker *add_worker(struct pool *pool, struct fork_server *server, const char *device)
{
    static const struct worker_events events = {on_started, on_asked, on_finished, on_ended};
    struct worker *worker = worker_new(server, &events);
    if (!worker)
        return NULL;
    worker->pool = pool;
    snprintf(worker->device, sizeof worker->device, "%s", device);
    worker->unused = timer_new(on_unused, worker);
    list_append(&pool->workers, &worker->link);
    return worker;
}

struct worker *pool_take(struct pool *pool, struct fork_server *server, const char *device,
                         struct worker_user *user)
{
    struct worker *worker =
        server->venue == VENUE_GPU ? worker_of_device(pool, device) : spare_of(pool, server);
    if (!worker && !(worker = add_worker(pool, server, device)))
        return NULL;
    assert(worker->state == WORKER_IDLE && !worker->user);
    timer_stop(worker->unused);
    worker->user = user;
    return worker;
}

void pool_abandon(struct worker *worker)
{
    worker->user = NULL;
    /* A context costs more to make again than a job on it takes to finish. */
    if (has_gpu(worker))
        timer_start(worker->unused, worker->pool->config->job_timeout_ms);
    else
        worker_end(worker);
}

/* A worker that is still ending counts as busy, so a GPU never has two contexts of ours. */
bool pool_device_is_free(const struct pool *pool, const char *device)
{
    const struct worker *worker = worker_of_device(pool, device);
    return !worker || worker->state == WORKER_IDLE;
}

bool pool_holds_context(const struct pool *pool, const char *device)
{
    const struct worker *worker = worker_of_device(pool, device);
    return worker && worker->state != WORKER_ENDING;
}

size_t pool_spares(const struct pool *pool)
{
    size_t count = 0;
    LIST_EACH (worker, struct worker, link, &pool->workers)
        count += is_spare(worker);
    return count;
}
