#include "daemon/step/flight.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/nvrtc/pch_use.h"

enum {
    STALL_MS = 500,
    SLOW_ANSWER_MS = 50, /* a feeder's answers that take this long add up to a stall */
    LOOK_EVERY_MS = 125  /* for a stall, once another passenger has joined */
};

/* Its state is its task's. While that is new, it claims the fleet's lease and then chooses a
 * precompiled header. */
struct flight {
    struct task *task;
    struct service *service;
    struct node node;
    bool joinable; /* it is in the service's table */

    struct link passengers;
    const struct passenger *founder; /* NULL once it has left, or another has fed */
    uid_t uid;                       /* the founder's */
    struct timer *lookout;
    uint64_t lost_ms; /* to this feeder's slow answers */

    size_t fed_bytes; /* of the files that its passengers have sent */
    size_t *payer;    /* the count of buffered bytes that they are in; or NULL */

    struct claimant claimant;
    struct lease *lease; /* or NULL */
    struct pch_use pch;
};

static struct passenger *feeder(const struct flight *flight)
{
    return LIST_FIRST(struct passenger, link, &flight->passengers);
}

/* What it has been fed, now `more` bytes more, counts against the feeder's user. */
static void charge(struct flight *flight, size_t more)
{
    if (flight->payer)
        *flight->payer -= flight->fed_bytes;
    flight->payer = feeder(flight) ? feeder(flight)->origin->caller->buffered : NULL;
    flight->fed_bytes += more;
    if (flight->payer)
        *flight->payer += flight->fed_bytes;
}

static void close_to_joiners(struct flight *flight)
{
    if (flight->joinable)
        table_remove(&flight->service->flights, &flight->node);
    flight->joinable = false;
}

static void flight_free(struct flight *flight)
{
    close_to_joiners(flight);
    pch_use_clear(&flight->pch);
    task_free(flight->task);
    fleet_release(flight->lease, false);
    timer_free(flight->lookout);
    free(flight);
}

static void disembark(struct passenger *passenger)
{
    struct flight *flight = passenger->flight;
    ask_cancel(&passenger->ask);
    ahead_clear(&passenger->ahead);
    list_remove(&passenger->link);
    passenger->flight = NULL;
    if (flight->founder == passenger)
        flight->founder = NULL;
    charge(flight, 0);
}

/* An error is the founder's. It is the others' too only if no client's files had a part in it. */
static void land(struct flight *flight, struct landing landing)
{
    const struct error *error = landing.error;
    bool used_files = flight->task->has_asked || flight->task->served->count;
    close_to_joiners(flight);
    for (struct passenger *passenger; (passenger = feeder(flight));) {
        bool is_founder = passenger == flight->founder;
        landing.own = is_founder && landing.entry;
        landing.error = is_founder || !used_files ? error : NULL;
        disembark(passenger);
        passenger->landed(passenger, &landing);
    }
    flight_free(flight);
}

/* Under --share-users, one user's compile must not choose which of another's files are read. */
static bool may_feed(const struct passenger *passenger)
{
    return passenger->origin->caller->uid == passenger->flight->uid;
}

static void make_feeder(struct passenger *passenger)
{
    struct flight *flight = passenger->flight;
    if (passenger != flight->founder)
        flight->founder = NULL;
    if (passenger != feeder(flight))
        flight->lost_ms = 0;
    list_remove(&passenger->link);
    list_append(flight->passengers.next, &passenger->link);
}

static void cancel_asks(struct flight *flight)
{
    LIST_EACH (passenger, struct passenger, link, &flight->passengers)
        ask_cancel(&passenger->ask);
}

static bool may_buffer(const struct caller *caller, struct error *error)
{
    /* New requests are refused first, so that those in hand can finish. */
    if (*caller->buffered / 2 <= LIMIT_BUFFERED_BYTES)
        return true;
    error_limit(error, CODE_BUSY, "this user's requests and the files served for them",
                LIMIT_BUFFERED_BYTES);
    return error_hint(error, "send fewer requests at once");
}

/* Gives the worker what the feeder has said of the wanted path. Past a limit, the flight lands. */
static void serve(struct flight *flight, const struct stamp *stamp, const struct digest *digest,
                  struct blob *content)
{
    const struct caller *caller = feeder(flight)->origin->caller;
    if (content)
        stamps_put(flight->service->stamps, caller->uid, caller->connection, stamp, digest);
    struct error error;
    const struct served_path *path =
        served_add(flight->task->served, flight->task->wanted, stamp, digest, content, &error);
    if (path && may_buffer(caller, &error)) {
        task_answer(flight->task, path);
        pch_use_fed(&flight->pch);
    } else {
        flight->founder = feeder(flight);
        land(flight, (struct landing){.error = &error});
    }
}

static void on_answered(struct ask *ask, const struct answer *answer)
{
    struct passenger *passenger = OWNER(ask, struct passenger, ask);
    struct flight *flight = passenger->flight;
    if (!answer) {
        flight_leave(passenger);
        passenger->landed(passenger, &(struct landing){.error = ask->failure});
        return;
    }
    uint64_t took_ms = loop_now() - ask->sent_at;
    flight->lost_ms += took_ms >= SLOW_ANSWER_MS ? took_ms : 0;
    cancel_asks(flight);
    make_feeder(passenger);
    struct blob *content = answer->stamps->kind == STAMP_FILE ? blob_new(*answer->contents) : NULL;
    charge(flight, (content ? content->size : 0) + ahead_keep(&passenger->ahead, answer));
    serve(flight, answer->stamps, answer->digests, content);
    blob_release(content);
}

static void ask_for_wanted(struct passenger *passenger)
{
    passenger->ask.answered = on_answered;
    passenger->ask.untimed = true; /* it counts in the task's time */
    if (!passenger->ask.pending)
        ahead_ask(&passenger->ahead, &passenger->ask, passenger->origin,
                  passenger->flight->task->wanted);
}

static void on_asked(void *context)
{
    struct flight *flight = context;
    const struct served_path *early = ahead_find(&feeder(flight)->ahead, flight->task->wanted);
    if (!may_feed(feeder(flight))) {
        land(flight, (struct landing){0});
    } else if (early) {
        cancel_asks(flight);
        serve(flight, &early->stamp, &early->item.digest, early->content);
    } else {
        ask_for_wanted(feeder(flight));
    }
}

static void on_guessed(void *context, struct bytes paths)
{
    ahead_add_guesses(&feeder(context)->ahead, paths);
}

static bool is_stalled(const struct flight *flight)
{
    const struct passenger *first = feeder(flight);
    return task_is_held_up(flight->task) || pch_use_waited_ms(&flight->pch) >= STALL_MS ||
           (first && ask_waited_ms(&first->ask) >= STALL_MS);
}

/* All who can stand in for the feeder do so at once, however many of them have stalled too. */
static void work_around_stall(struct flight *flight)
{
    pch_use_skip(&flight->pch);
    LIST_EACH (passenger, struct passenger, link, &flight->passengers) {
        const struct caller *caller = passenger->origin->caller;
        if (task_is_held_up(flight->task)) {
            if (task_move(flight->task, caller->uid, caller->connection))
                make_feeder(passenger);
        } else if (flight->task->wanted && may_feed(passenger)) {
            ask_for_wanted(passenger);
        } else if (flight->task->wanted) {
            close_to_joiners(flight);
            disembark(passenger);
            passenger->landed(passenger, &(struct landing){0});
        }
    }
}

static void on_lookout(void *context)
{
    struct flight *flight = context;
    /* Until it starts, it may wait in the share of a connection that has left. */
    if (flight->passengers.next != flight->passengers.previous ||
        flight->task->state <= TASK_WAITING)
        timer_start(flight->lookout, LOOK_EVERY_MS);
    if (flight->task->wanted && !feeder(flight)->ask.pending)
        on_asked(flight); /* the feeder has left */
    else if (is_stalled(flight) || flight->lost_ms >= STALL_MS)
        work_around_stall(flight);
}

static void submit(struct flight *flight)
{
    const struct caller *caller = feeder(flight)->origin->caller;
    task_submit(flight->task, caller->uid, caller->connection);
}

static void on_queued(void *context)
{
    struct flight *flight = context;
    pch_use_queued(&flight->pch);
}

static void on_done(void *context, struct entry *entry, const struct error *error)
{
    struct flight *flight = context;
    cancel_asks(flight);
    if (error && error->code == CODE_WORKER_DIED && pch_use_revoke(&flight->pch) &&
        feeder(flight)) {
        submit(flight);
        return;
    }
    const char *no_pch = NULL;
    if (entry) {
        bool uploading = kind_is_cached(kind_of(flight->task->job)) &&
                         service_store(flight->service, entry, TIER_MISS);
        fleet_release(flight->lease, uploading);
        flight->lease = NULL;
        no_pch = pch_use_finished(&flight->pch, &entry->outcome);
    }
    land(flight, (struct landing){.entry = entry, .error = error, .no_pch = no_pch});
}

static void on_prepared(struct pch_use *use)
{
    submit(OWNER(use, struct flight, pch));
}

static void on_claim_decided(struct claimant *claimant, enum claim claim)
{
    struct flight *flight = OWNER(claimant, struct flight, claimant);
    if (claim == CLAIM_LOOK_AGAIN)
        land(flight, (struct landing){.fleet_has_news = true});
    else
        pch_use_prepare(&flight->pch, feeder(flight)->origin);
}

static bool is_progressing(struct claimant *claimant)
{
    return !is_stalled(OWNER(claimant, struct flight, claimant));
}

static void board(struct flight *flight, struct passenger *passenger)
{
    passenger->flight = flight;
    list_append(&flight->passengers, &passenger->link);
}

bool flight_join(struct service *service, const struct digest *key, struct passenger *passenger)
{
    for (struct node *node = table_first(&service->flights, digest_number(key)); node;
         node = table_next(node)) {
        struct flight *flight = OWNER(node, struct flight, node);
        if (!digest_equal(&flight->task->key, key))
            continue;
        board(flight, passenger);
        if (!timer_running(flight->lookout))
            timer_start(flight->lookout, LOOK_EVERY_MS);
        return true;
    }
    return false;
}

void flight_start(struct service *service, const struct flight_plan *plan,
                  struct passenger *founder)
{
    static const struct task_events events = {on_queued, on_asked, on_done, on_guessed};
    uid_t uid = founder->origin->caller->uid;
    struct flight *flight = NEW(struct flight);
    struct task *task = task_new(&service->tasks, plan->job, plan->server, &events, flight);
    task->key = plan->key;
    task->scope = service_scope(service, uid);
    *flight = (struct flight){
        .task = task,
        .service = service,
        .joinable = plan->shared,
        .founder = founder,
        .uid = uid,
        .lookout = timer_new(on_lookout, flight),
        .claimant = {on_claim_decided, is_progressing},
        .pch = {
            .store = &service->pch, .stamps = service->stamps, .task = task, .ready = on_prepared}};
    list_init(&flight->passengers);
    board(flight, founder);
    if (plan->shared)
        table_insert(&service->flights, &flight->node, digest_number(&plan->key));
    if (plan->leased && service->fleet)
        flight->lease = fleet_claim(service->fleet, &plan->key, plan->offered, &flight->claimant);
    if (!flight->lease)
        pch_use_prepare(&flight->pch, founder->origin);
}

void flight_leave(struct passenger *passenger)
{
    struct flight *flight = passenger->flight;
    if (!flight)
        return;
    bool fed = passenger == feeder(flight);
    disembark(passenger);
    /* A result that has been delivered is still worth storing. */
    if (!feeder(flight) && flight->task->state != TASK_DECODING) {
        flight_free(flight);
    } else if (fed) {
        pch_use_skip(&flight->pch);
        timer_start(flight->lookout, 0);
    }
}
