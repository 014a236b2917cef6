#include "daemon/pool/task.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/descriptor.h"

enum {
    /* A client that is there answers a thousand times faster. One that is merely slow is given
     * longer each time, or it would queue for a slot after each of its files. */
    FIRST_PATIENCE_MS = 20,
    LONGEST_PATIENCE_MS = 320,
    MOST_PARKED = 64 /* for one user; each is a process */
};

enum {
    NO_TICKET = -1
};

#define TO(state) (1U << TASK_##state)
/* A worker that died while it was idle sends its task back to the start. */
#define WORKER_DIES (TO(DONE) | TO(ENCODING))

/* clang-format off */
static const struct {
    unsigned successors;
    int ticket;
    bool has_worker;
} states[TASK_STATE_COUNT] = {
    [TASK_NEW]      = {TO(ENCODING) | TO(DONE),                NO_TICKET,       false},
    [TASK_ENCODING] = {TO(WAITING) | TO(DONE),                 NO_TICKET,       false},
    [TASK_WAITING]  = {TO(RUNNING) | TO(DONE),                 TICKET_WAITING,  false},
    [TASK_RUNNING]  = {TO(ASKING) | TO(DECODING) | WORKER_DIES, TICKET_RUNNING, true},
    [TASK_ASKING]   = {TO(RUNNING) | TO(PARKED) | TO(DONE),    TICKET_RUNNING,  true},
    [TASK_PARKED]   = {TO(RESUMING) | TO(DONE),                TICKET_PARKED,   true},
    [TASK_RESUMING] = {TO(RUNNING) | TO(DONE),                 TICKET_RESUMING, true},
    [TASK_DECODING] = {TO(DONE),                               NO_TICKET,       false},
    [TASK_DONE]     = {TO(ENCODING),                           NO_TICKET,       false},
};
/* clang-format on */

static void schedule(struct deferred *deferred);

static struct queue *queue_of(const struct task *task)
{
    return &task->tasks->queues[kind_of(task->job)->runs_in];
}

static size_t busy_slots(const struct tasks *tasks)
{
    return tasks->queues[IN_SANDBOX].all.tickets[TICKET_RUNNING];
}

static void move_ticket(struct task *task, int ticket)
{
    if (ticket == NO_TICKET)
        queue_remove(&task->ticket);
    else if (ticket == TICKET_WAITING)
        queue_add(queue_of(task), &task->ticket, task->tenant.uid, task->connection);
    else
        queue_set(queue_of(task), &task->ticket, (enum ticket_state)ticket);
    defer(&task->tasks->scheduler, schedule);
}

/* The only place where a task's state changes. Its ticket and its timers follow. */
static void set_state(struct task *task, enum task_state state)
{
    assert(states[task->state].successors & 1U << state);
    assert(states[state].has_worker == (task->worker != NULL));
    if (states[state].ticket != states[task->state].ticket)
        move_ticket(task, states[state].ticket);
    assert(busy_slots(task->tasks) <= task->tasks->pool->config->workers);

    /* Its time runs while it has a worker, unless it waits for its turn. */
    bool timed = task->worker && state != TASK_RESUMING;
    if (timed && !timer_running(task->deadline))
        timer_start(task->deadline, task->time_left_ms);
    else if (!timed && timer_running(task->deadline))
        task->time_left_ms = timer_stop(task->deadline);
    if (state == TASK_ASKING)
        timer_start(task->patience, task->patience_ms);
    else
        timer_stop(task->patience);
    if (state != TASK_ASKING && state != TASK_PARKED) {
        free(task->wanted);
        task->wanted = NULL;
    }
    task->state = state;
}

static void destroy(struct task *task)
{
    struct tasks *tasks = task->tasks;
    assert(task->state == TASK_DONE);
    list_remove(&task->link);
    if (list_empty(&tasks->all))
        defer_announce(&tasks->none_left);
    timer_free(task->deadline);
    timer_free(task->patience);
    descriptor_close(&task->fd);
    buffer_free(&task->frame);
    arena_release(task->served->arena);
    arena_release(task->job->arena);
    fork_server_release(task->server);
    free(task);
}

/* The owner may free the task from its callback. */
static void finish(struct task *task, const struct error *error)
{
    struct entry *entry = task->entry;
    task->entry = NULL;
    set_state(task, TASK_DONE);
    buffer_free(&task->frame);
    if (task->owner)
        task->events->done(task->owner, entry, error);
    else
        destroy(task);
    entry_release(entry);
}

void task_free(struct task *task)
{
    if (!task)
        return;
    task->owner = NULL;
    if (task->worker)
        pool_abandon(task->worker);
    task->worker = NULL;
    if (task->state == TASK_DONE)
        destroy(task);
    else if (task->state != TASK_ENCODING && task->state != TASK_DECODING)
        finish(task, NULL);
}

static void encode(void *context)
{
    struct task *task = context;
    task->frame = job_frame(task->job);
}

static void on_encoded(void *context)
{
    struct task *task = context;
    if (!task->owner) {
        finish(task, NULL);
    } else if (queue_count(queue_of(task), task->tenant.uid, TICKET_WAITING) >= LIMIT_QUEUE) {
        struct error error;
        error_limit(&error, CODE_BUSY, "this user's waiting jobs", LIMIT_QUEUE);
        error_hint(&error, "try again when some of them have finished");
        finish(task, &error);
    } else {
        set_state(task, TASK_WAITING);
        if (task->events->queued)
            task->events->queued(task->owner);
    }
}

void task_submit(struct task *task, const struct tenant *tenant, uint64_t connection)
{
    task->tenant = *tenant;
    task->connection = connection;
    set_state(task, TASK_ENCODING);
    loop_offload(job_size(task->job), encode, on_encoded, task);
}

static void start(struct task *task)
{
    struct tasks *tasks = task->tasks;
    if (!(task->worker = pool_take(tasks->pool, task->server, task->job->device, &task->user))) {
        struct error error;
        error_set(&error, CODE_BUSY, "no worker could be started: %s", strerror(errno));
        finish(task, &error);
        return;
    }
    tasks->runs[kind_of(task->job)->counter] += !task->started_at;
    task->started_at = loop_now();
    task->time_left_ms = task->timeout_ms;
    set_state(task, TASK_RUNNING);
    worker_start(task->worker, buffer_move(&task->frame), task->fd);
}

static void resume(struct task *task)
{
    set_state(task, TASK_RUNNING);
    worker_answer(task->worker, buffer_move(&task->frame));
}

static bool has_free_gpu(const struct ticket *ticket)
{
    const struct task *task = OWNER(ticket, struct task, ticket);
    return pool_device_is_free(task->tasks->pool, task->job->device);
}

static struct ticket *next_ticket(struct tasks *tasks)
{
    struct ticket *ticket = busy_slots(tasks) < tasks->pool->config->workers
                                ? queue_next(&tasks->queues[IN_SANDBOX])
                                : NULL;
    return ticket ? ticket : queue_find(&tasks->queues[ON_GPU], has_free_gpu);
}

static void on_pool_freed(struct deferred *deferred)
{
    schedule(&OWNER(deferred, struct tasks, pool_watcher)->scheduler);
}

/* It is deferred, so when many tasks are cancelled together, none of them starts in between. */
static void schedule(struct deferred *deferred)
{
    struct tasks *tasks = OWNER(deferred, struct tasks, scheduler);
    for (struct ticket *ticket; (ticket = next_ticket(tasks));)
        (ticket->state == TICKET_RESUMING ? resume : start)(OWNER(ticket, struct task, ticket));
    defer_until(&tasks->pool->freed, &tasks->pool_watcher, on_pool_freed);
}

static void on_asked(struct worker_user *user, const char *path, struct bytes guesses)
{
    struct task *task = OWNER(user, struct task, user);
    if (!kind_of(task->job)->asks_for_files) {
        worker_fail(task->worker, &worker_nonsense);
        return;
    }
    set_state(task, TASK_ASKING);
    task->has_asked = true;
    if (guesses.size && task->events->guessed)
        task->events->guessed(task->owner, guesses);
    const struct served_path *known = served_find(task->served, path);
    if (known) {
        task_answer(task, known);
    } else {
        task->wanted = memory_text(bytes_of(path));
        task->events->asked(task->owner);
    }
}

void task_answer(struct task *task, const struct served_path *answer)
{
    task->frame = served_frame(answer);
    if (task->state == TASK_PARKED)
        set_state(task, TASK_RESUMING);
    else
        resume(task);
}

static void end_longest_parked(struct tasks *tasks, uid_t uid)
{
    struct error error;
    error_set(&error, CODE_TIMEOUT,
              "the client did not serve its files, and %d other jobs of this user wait for theirs",
              MOST_PARKED);
    LIST_EACH (task, struct task, link, &tasks->all) {
        if (task->tenant.uid == uid && task->state == TASK_PARKED &&
            task->worker->state != WORKER_ENDING) {
            worker_fail(task->worker, &error);
            return;
        }
    }
}

static void on_patience(void *context)
{
    struct task *task = context;
    set_state(task, TASK_PARKED);
    if (task->patience_ms < LONGEST_PATIENCE_MS)
        task->patience_ms *= 2;
    if (queue_count(queue_of(task), task->tenant.uid, TICKET_PARKED) > MOST_PARKED)
        end_longest_parked(task->tasks, task->tenant.uid);
}

static void on_deadline(void *context)
{
    struct task *task = context;
    struct error error;
    error_set(&error, CODE_TIMEOUT, "%s: over the limit job_timeout (%g s)",
              task->wanted ? "the wait for the client's files" : "the job's time",
              (double)task->timeout_ms / 1000);
    error_hint(&error, "raise cupjd's --job-timeout if the build needs longer");
    worker_fail(task->worker, &error);
}

static void decode(void *context)
{
    struct task *task = context;
    task->entry = served_entry(task->served, task->job, &task->key, &task->entry_tenant,
                               task->delivery.outcome);
    buffer_free(&task->delivery.owner);
}

static void on_decoded(void *context)
{
    struct task *task = context;
    if (task->entry && task->entry->outcome.flags & OUTCOME_USED_PCH && task->fd < 0) {
        entry_release(task->entry);
        task->entry = NULL;
    }
    finish(task, task->entry ? NULL : &worker_nonsense);
}

static void on_finished(struct worker_user *user, struct delivery delivery)
{
    struct task *task = OWNER(user, struct task, user);
    task->worker = NULL;
    task->delivery = delivery;
    set_state(task, TASK_DECODING);
    loop_offload(delivery.outcome.size, decode, on_decoded, task);
}

static void on_died(struct worker_user *user, const struct error *cause)
{
    struct task *task = OWNER(user, struct task, user);
    task->worker = NULL;
    task->tasks->deaths += cause != NULL;
    if (cause)
        finish(task, cause);
    else
        task_submit(task, &task->tenant, task->connection);
}

struct task *task_new(struct tasks *tasks, struct job *job, struct fork_server *server,
                      const struct task_events *events, void *owner)
{
    assert(server->runs_in == kind_of(job)->runs_in);
    struct task *task = NEW(struct task);
    *task = (struct task){.job = job,
                          .server = fork_server_hold(server),
                          .served = served_new(job->flags & JOB_TIMED),
                          .fd = -1,
                          .timeout_ms = tasks->pool->config->job_timeout_ms,
                          .tasks = tasks,
                          .events = events,
                          .owner = owner,
                          .user = {on_asked, on_finished, on_died},
                          .deadline = timer_new(on_deadline, task),
                          .patience = timer_new(on_patience, task),
                          .patience_ms = FIRST_PATIENCE_MS};
    arena_hold(job->arena);
    list_append(&tasks->all, &task->link);
    return task;
}

bool task_is_held_up(const struct task *task)
{
    return task->state == TASK_WAITING &&
           queue_is_held_up(queue_of(task), task->tenant.uid, task->connection);
}

bool task_move(struct task *task, const struct tenant *tenant, uint64_t connection)
{
    assert(task->state == TASK_WAITING);
    if (queue_is_held_up(queue_of(task), tenant->uid, connection))
        return false;
    queue_remove(&task->ticket);
    task->tenant = *tenant;
    task->connection = connection;
    move_ticket(task, TICKET_WAITING);
    return true;
}

void tasks_init(struct tasks *tasks, struct pool *pool)
{
    *tasks = (struct tasks){.pool = pool};
    list_init(&tasks->all);
    list_init(&tasks->none_left);
    for (size_t runs_in = 0; runs_in < WORKER_PLACES; runs_in++)
        queue_init(&tasks->queues[runs_in]);
}

void tasks_await_none(struct tasks *tasks, struct deferred *deferred,
                      void (*run)(struct deferred *))
{
    defer_until(&tasks->none_left, deferred, run);
    if (list_empty(&tasks->all))
        defer_announce(&tasks->none_left);
}

long tasks_free_slots(const struct tasks *tasks)
{
    const size_t *tickets = tasks->queues[IN_SANDBOX].all.tickets;
    return (long)tasks->pool->config->workers -
           (long)(tickets[TICKET_RUNNING] + tickets[TICKET_WAITING] + tickets[TICKET_RESUMING]);
}
