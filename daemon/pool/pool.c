#include "daemon/pool/pool.h"

#include <assert.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "daemon/base/descriptor.h"

const struct error worker_nonsense = {CODE_WORKER_DIED, "the worker sent nonsense", ""};

enum {
    IDLE_SPARE_MS = 300 * 1000,
    IDLE_USERS_SPARE_MS = 10 * 1000, /* it runs the user's code, and takes no slot */
    IDLE_CONTEXT_MS = 30 * 1000
};

static struct worker *add_worker(struct pool *pool, struct fork_server *server, const char *device);

/* on_exit_of() follows, from the loop. */
static void worker_end(struct worker *worker)
{
    if (worker->state == WORKER_ENDING)
        return;
    worker->state = WORKER_ENDING;
    channel_close(&worker->channel);
    fork_server_kill(worker->server, &worker->child);
}

void worker_fail(struct worker *worker, const struct error *cause)
{
    if (worker->state != WORKER_ENDING)
        worker->cause = *cause;
    worker_end(worker);
}

static bool has_gpu(const struct worker *worker)
{
    return worker->server->runs_in == ON_GPU;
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

static void explain(struct error *cause, const struct control *exit)
{
    if (!exit)
        error_set(cause, CODE_WORKER_DIED, "the worker's fork server died");
    else if (exit->out_of_memory) {
        error_set(cause, CODE_WORKER_DIED, "the job ran out of memory: over the limit job_memory");
        error_hint(cause, "raise cupjd's --job-memory, or split the source");
    } else if (exit->status == -1)
        error_set(cause, CODE_BUSY,
                  "no worker could be forked: the node is short of memory or processes");
    else if (!WIFSIGNALED(exit->status))
        error_set(cause, CODE_WORKER_DIED, "the worker exited with status %d",
                  WEXITSTATUS(exit->status));
    else {
        int signal = WTERMSIG(exit->status);
        error_set(cause, CODE_WORKER_DIED, "the worker died of signal %d (%s)", signal,
                  strsignal(signal));
        if (signal == SIGKILL)
            error_hint(cause,
                       "if nobody killed it, the node or the daemon's cgroup ran out of memory");
    }
}

static void on_exit_of(struct child *child, const struct control *exit)
{
    struct worker *worker = OWNER(child, struct worker, child);
    worker->state = WORKER_ENDING;
    channel_close(&worker->channel);
    if (worker->cause.code == CODE_OK)
        explain(&worker->cause, exit);
    list_remove(&worker->link);
    timer_free(worker->unused);
    bool never_began =
        worker->was_idle && !worker->started && worker->cause.code == CODE_WORKER_DIED;
    struct worker_user *user = take_user(worker);
    if (user)
        user->died(user, never_began ? NULL : &worker->cause);
    defer_announce(&worker->pool->freed);
    fork_server_release(worker->server);
    free(worker);
}

static bool is_expected(const struct worker *worker, struct frame frame)
{
    /* One that spoke before it had read what it was sent could make that pile up. */
    if (worker->state != WORKER_BUSY || worker->channel.queued)
        return false;
    if (!worker->started)
        return frame.type == FRAME_STARTED && frame.size == 0;
    if (frame.type == FRAME_ASK)
        return frame.size > 0 && frame.size <= LIMIT_LINE_BYTES;
    return frame.type == FRAME_DONE || frame.type == FRAME_LAST;
}

/* Forks a spare for the next job, which then need not wait for a fork and a sandbox. */
static void keep_a_spare(struct worker *worker)
{
    if (has_gpu(worker) || worker->server->stale || spare_of(worker->pool, worker->server))
        return;
    struct worker *spare = add_worker(worker->pool, worker->server, "");
    if (spare) {
        spare->was_idle = true;
        timer_start(spare->unused, worker->server->is_users ? IDLE_USERS_SPARE_MS : IDLE_SPARE_MS);
    }
}

void pool_end_stale_spares(struct pool *pool)
{
    LIST_EACH (worker, struct worker, link, &pool->workers)
        if (is_spare(worker) && worker->server->stale)
            worker_end(worker);
}

static void finish_job(struct worker *worker, struct delivery delivery, bool is_last)
{
    struct pool *pool = worker->pool;
    worker->state = WORKER_IDLE;
    worker->was_idle = true;
    /* NVRTC and nvJitLink keep some of a job's options for the life of a process. */
    if (is_last || worker->server->runs_in == IN_SANDBOX)
        worker_end(worker);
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

static void handle(struct worker *worker, struct frame frame)
{
    struct delivery delivery;
    channel_consume(&worker->channel, sizeof frame);
    delivery.owner = channel_take(&worker->channel, frame.size, &delivery.outcome);
    if (frame.type == FRAME_STARTED) {
        worker->started = true;
        keep_a_spare(worker);
    } else if (frame.type == FRAME_ASK) {
        worker->state = WORKER_ASKING;
        struct bytes paths = delivery.outcome;
        struct bytes guesses = bytes_after(paths, strlen(paths.data) + 1);
        if (worker->user)
            worker->user->asked(worker->user, paths.data, guesses);
        else
            worker_end(worker);
        buffer_free(&delivery.owner);
    } else {
        finish_job(worker, delivery, frame.type == FRAME_LAST);
    }
}

static void on_channel(void *context)
{
    struct worker *worker = context;
    for (struct frame frame; channel_input(&worker->channel).size >= sizeof frame;) {
        struct bytes input = channel_input(&worker->channel);
        memcpy(&frame, input.data, sizeof frame);
        if (!is_expected(worker, frame))
            worker->cause = worker_nonsense;
        else if (frame.size > LIMIT_RESULT_BYTES)
            error_limit(&worker->cause, CODE_TOO_LARGE, "the result", LIMIT_RESULT_BYTES);
        if (worker->cause.code != CODE_OK || input.size - sizeof frame < frame.size)
            break;
        if (frame.type == FRAME_ASK && input.data[sizeof frame + frame.size - 1]) {
            worker->cause = worker_nonsense;
            break;
        }
        handle(worker, frame);
    }
    if (worker->channel.ended || worker->channel.broken || worker->cause.code != CODE_OK)
        worker_end(worker);
}

void worker_start(struct worker *worker, struct buffer frame, int fd)
{
    worker->state = WORKER_BUSY;
    worker->started = false;
    if (fd >= 0 && descriptor_send(worker->channel.fd, frame.data, sizeof(struct frame), fd))
        buffer_drop_front(&frame, sizeof(struct frame));
    channel_send(&worker->channel, frame);
}

void worker_answer(struct worker *worker, struct buffer frame)
{
    if (worker->state == WORKER_ASKING)
        worker->state = WORKER_BUSY;
    channel_send(&worker->channel, frame);
}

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

static void on_unused(void *worker)
{
    worker_end(worker);
}

/* NULL, with errno set, on failure. */
static struct worker *add_worker(struct pool *pool, struct fork_server *server, const char *device)
{
    struct worker *worker = NEW(struct worker);
    worker->child.exited = on_exit_of;
    int socket = fork_server_fork(server, &worker->child);
    if (socket < 0) {
        free(worker);
        return NULL;
    }
    worker->server = fork_server_hold(server);
    channel_open(&worker->channel, socket, on_channel, worker);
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
        server->runs_in == ON_GPU ? worker_of_device(pool, device) : spare_of(pool, server);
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
