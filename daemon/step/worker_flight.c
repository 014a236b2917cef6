/* A flight whose job is a task for a worker.
 *
 * Its leader answers the worker's questions about files. If it leaves, the next takes over. If it
 * stalls, all are asked, and the first to answer is the new leader. The served files stay true to
 * what the worker was told, so each waiter can still check the result against its own. */
#include "daemon/pch/use.h"
#include "daemon/step/flight.h"

enum {
    STALL_MS = 500,
    SLOW_ANSWER_MS = 50 /* a leader's answers that take this long add up to a stall */
};

/* Its state is its task's. While that is new, it claims the fleet's lease and then chooses a
 * precompiled header. */
struct worker_flight {
    struct flight flight;
    struct task *task;
    uint64_t lost_ms; /* to this leader's slow answers */
    struct pch_use pch;
};

static struct worker_flight *self_of(const struct flight *flight)
{
    return OWNER(flight, struct worker_flight, flight);
}

static struct waiter *leader(const struct worker_flight *self)
{
    return flight_leader(&self->flight);
}

/* An error is the initiator's. It is the others' too only if no client's files had a part in it. */
static void finish(struct worker_flight *self, struct flight_result result)
{
    flight_finish(&self->flight, result, self->task->has_asked || self->task->served->count);
}

/* Under --share-users, one tenant's compile must not choose which of another's files are read. */
static bool may_lead(const struct waiter *waiter)
{
    return tenant_equal(&waiter->origin->client->tenant, &waiter->flight->tenant);
}

static void make_leader(struct waiter *waiter)
{
    struct flight *flight = waiter->flight;
    if (waiter != flight->initiator)
        flight->initiator = NULL;
    if (waiter != flight_leader(flight))
        self_of(flight)->lost_ms = 0;
    list_remove(&waiter->link);
    list_append(flight->waiters.next, &waiter->link);
}

static void cancel_asks(struct worker_flight *self)
{
    LIST_EACH (waiter, struct waiter, link, &self->flight.waiters)
        ask_cancel(&waiter->ask);
}

static bool may_buffer(const struct client *client, struct error *error)
{
    /* New requests are refused first, so that those in hand can finish. */
    if (*client->buffered / 2 <= LIMIT_BUFFERED_BYTES)
        return true;
    error_limit(error, CODE_BUSY, "this user's requests and the files served for them",
                LIMIT_BUFFERED_BYTES);
    return error_hint(error, "send fewer requests at once");
}

/* Gives the worker what the leader has said of the wanted path. Past a limit, the flight ends. */
static void serve(struct worker_flight *self, const struct stamp *stamp,
                  const struct digest *digest, struct blob *content)
{
    const struct client *client = leader(self)->origin->client;
    if (content)
        stamps_put(self->flight.service->stamps, client, stamp, digest);
    struct error error;
    const struct served_path *path =
        served_add(self->task->served, self->task->wanted, stamp, digest, content, &error);
    if (path && may_buffer(client, &error)) {
        task_answer(self->task, path);
        pch_use_fed(&self->pch);
    } else {
        self->flight.initiator = leader(self);
        finish(self, (struct flight_result){.error = &error});
    }
}

static void on_answered(struct ask *ask, const struct answer *answer)
{
    struct waiter *waiter = OWNER(ask, struct waiter, ask);
    struct worker_flight *self = self_of(waiter->flight);
    if (!answer) {
        flight_leave(waiter);
        waiter->ended(waiter, &(struct flight_result){.error = ask->failure});
        return;
    }
    uint64_t took_ms = loop_now() - ask->sent_at;
    self->lost_ms += took_ms >= SLOW_ANSWER_MS ? took_ms : 0;
    cancel_asks(self);
    make_leader(waiter);
    struct blob *content = answer->stamps->kind == STAMP_FILE ? blob_new(*answer->contents) : NULL;
    flight_charge(&self->flight,
                  (content ? content->size : 0) + prefetch_keep(&waiter->prefetch, answer));
    serve(self, answer->stamps, answer->digests, content);
    blob_release(content);
}

static void ask_for_wanted(struct waiter *waiter)
{
    waiter->ask.answered = on_answered;
    waiter->ask.untimed = true; /* it counts in the task's time */
    if (!waiter->ask.pending)
        prefetch_ask(&waiter->prefetch, &waiter->ask, waiter->origin,
                     self_of(waiter->flight)->task->wanted);
}

static void on_asked(void *context)
{
    struct worker_flight *self = context;
    const struct served_path *early = prefetch_find(&leader(self)->prefetch, self->task->wanted);
    if (!may_lead(leader(self))) {
        finish(self, (struct flight_result){0});
    } else if (early) {
        cancel_asks(self);
        serve(self, &early->stamp, &early->item.digest, early->content);
    } else {
        ask_for_wanted(leader(self));
    }
}

static void on_guessed(void *context, struct bytes paths)
{
    prefetch_add_guesses(&leader(context)->prefetch, paths);
}

static bool is_stalled(const struct flight *flight)
{
    const struct worker_flight *self = self_of(flight);
    const struct waiter *first = leader(self);
    return task_is_held_up(self->task) || pch_use_waited_ms(&self->pch) >= STALL_MS ||
           (first && ask_waited_ms(&first->ask) >= STALL_MS);
}

/* All who can stand in for the leader do so at once, however many of them have stalled too. */
static void work_around_stall(struct worker_flight *self)
{
    pch_use_skip(&self->pch);
    LIST_EACH (waiter, struct waiter, link, &self->flight.waiters) {
        const struct client *client = waiter->origin->client;
        if (task_is_held_up(self->task)) {
            if (task_move(self->task, &client->tenant, client->connection))
                make_leader(waiter);
        } else if (self->task->wanted && may_lead(waiter)) {
            ask_for_wanted(waiter);
        } else if (self->task->wanted) {
            flight_dismiss(waiter);
        }
    }
}

static void look(struct flight *flight)
{
    struct worker_flight *self = self_of(flight);
    /* Until it starts, it may wait in the share of a connection that has left. */
    if (flight_is_shared(flight) || self->task->state <= TASK_WAITING)
        timer_start(flight->stall_timer, LOOK_EVERY_MS);
    if (self->task->wanted && !leader(self)->ask.pending)
        on_asked(self); /* the leader has left */
    else if (is_stalled(flight) || self->lost_ms >= STALL_MS)
        work_around_stall(self);
}

static void submit(struct worker_flight *self)
{
    const struct client *client = leader(self)->origin->client;
    task_submit(self->task, &client->tenant, client->connection);
}

static void on_queued(void *context)
{
    struct worker_flight *self = context;
    pch_use_queued(&self->pch);
}

static void on_done(void *context, struct entry *entry, const struct error *error)
{
    struct worker_flight *self = context;
    cancel_asks(self);
    if (error && error->code == CODE_WORKER_DIED && pch_use_revoke(&self->pch) && leader(self)) {
        submit(self);
        return;
    }
    if (entry && kind_is_cached(kind_of(self->task->job)))
        flight_store(&self->flight, entry);
    const char *no_pch = entry ? pch_use_finished(&self->pch, &entry->outcome) : NULL;
    finish(self, (struct flight_result){.entry = entry, .error = error, .no_pch = no_pch});
}

static void on_prepared(struct pch_use *use)
{
    submit(OWNER(use, struct worker_flight, pch));
}

static struct flight *create(struct service *service, const struct flight_plan *plan)
{
    static const struct task_events events = {on_queued, on_asked, on_done, on_guessed};
    struct worker_flight *self = NEW(struct worker_flight);
    self->task = task_new(&service->tasks, plan->job, plan->server, &events, self);
    self->task->key = plan->key;
    self->task->entry_tenant = plan->owner;
    self->pch = (struct pch_use){.store = &service->pch,
                                 .stamps = service->stamps,
                                 .task = self->task,
                                 .ready = on_prepared};
    return &self->flight;
}

static void start(struct flight *flight)
{
    pch_use_prepare(&self_of(flight)->pch, flight_leader(flight)->origin);
}

static bool has_result(const struct flight *flight)
{
    return self_of(flight)->task->state == TASK_DECODING;
}

static void lose_leader(struct flight *flight)
{
    pch_use_skip(&self_of(flight)->pch);
    timer_start(flight->stall_timer, 0);
}

static void clear(struct flight *flight)
{
    pch_use_clear(&self_of(flight)->pch);
    task_free(self_of(flight)->task);
}

const struct flight_type worker_flight = {
    .create = create,
    .start = start,
    .look = look,
    .is_stalled = is_stalled,
    .has_result = has_result,
    .lose_leader = lose_leader,
    .clear = clear,
};
