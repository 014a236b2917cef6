#include "daemon/step/flight.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/nvrtc/pch_use.h"

enum {
    STALL_MS = 500
};

const struct error flight_unanswered = {
    CODE_BAD_REQUEST, "the request offered files, but its client did not answer for them",
    "keep the connection open for writing until the reply, or leave out \"files\""};

struct flight {
    struct node node;
    bool listed;
    struct service *service;
    struct digest key;
    uid_t uid, scope;
    struct job *job;
    struct link passengers;          /* the first is the feeder */
    const struct passenger *founder; /* NULL once another has fed */
    bool working;                    /* another thread has the flight, so it cannot be freed */

    struct claimant claimant;
    struct lease *lease; /* or NULL */
    bool fleet_has_news;
    struct task task;
    struct served *record;
    struct headstart headstart;
    struct ask ask;
    char *asked_path;
    uint64_t asked_at, patience_ms;
    struct timer *stall;
    struct delivery delivery;
    struct entry *entry;
};

static void launch(struct flight *flight);

static struct passenger *feeder(const struct flight *flight)
{
    return LIST_FIRST(struct passenger, link, &flight->passengers);
}

static void unlist(struct flight *flight)
{
    if (flight->listed)
        table_remove(&flight->service->flights, &flight->node);
    flight->listed = false;
}

static void stop(struct flight *flight)
{
    unlist(flight);
    ask_cancel(&flight->ask);
    timer_stop(flight->stall);
    if (flight->working)
        return;
    pool_cancel(&flight->service->pool, &flight->task);
    headstart_clear(&flight->headstart);
}

static void flight_free(struct flight *flight)
{
    stop(flight);
    fleet_release(flight->lease, false);
    timer_free(flight->stall);
    entry_release(flight->entry);
    arena_release(flight->record->arena);
    arena_release(flight->job->arena);
    fork_server_release(flight->task.server);
    free(flight->asked_path);
    free(flight);
}

static void disembark(struct passenger *passenger)
{
    list_remove(&passenger->link);
    passenger->flight = NULL;
}

/* An error is the founder's. It is the others' too only if no client's files had a part in it. */
static void land(struct flight *flight, const struct error *error)
{
    stop(flight);
    flight->working = true;

    for (struct passenger *passenger; (passenger = feeder(flight));) {
        disembark(passenger);
        bool to_blame =
            passenger == flight->founder || (flight->record->count == 0 && !flight->asked_path);
        passenger->landed(passenger,
                          &(struct landing){flight->entry,
                                            flight->entry && passenger == flight->founder,
                                            to_blame ? error : NULL, flight->fleet_has_news});
        flight->founder = passenger == flight->founder ? NULL : flight->founder;
    }
    flight_free(flight);
}

static void ask_feeder(struct flight *flight)
{
    /* Under --share-users, one user's compile must not choose which of another's files are read. */
    if (feeder(flight)->origin->caller->uid != flight->uid) {
        land(flight, NULL);
        return;
    }
    flight->asked_at = loop_now();
    struct bytes path = {flight->asked_path, strlen(flight->asked_path) + 1};
    ask_send(&flight->ask, feeder(flight)->origin, path, 1, true);
}

/* The first passenger has changed. */
static void hand_over(struct flight *flight)
{
    const struct caller *caller = feeder(flight)->origin->caller;
    flight->founder = NULL;
    if (headstart_skip(&flight->headstart))
        return;
    if (flight->ask.pending) {
        ask_cancel(&flight->ask);
        ask_feeder(flight);
    } else if (!flight->working) {
        pool_move(&flight->service->pool, &flight->task, caller->uid, caller->connection);
    }
}

static bool is_stalled(const struct flight *flight)
{
    bool asking = flight->ask.pending || flight->headstart.check.ask.pending;
    return (asking && loop_now() - flight->asked_at >= flight->patience_ms) ||
           (!flight->working && pool_is_held_up(&flight->task));
}

static void on_stall(void *context)
{
    struct flight *flight = context;
    struct link *first = flight->passengers.next;
    if (first->next == &flight->passengers)
        return;
    timer_start(flight->stall, STALL_MS);
    if (is_stalled(flight)) {
        flight->patience_ms *= 2; /* or feeders that are all slow would take turns for ever */
        list_move_to_end(&flight->passengers, first);
        hand_over(flight);
    }
}

static void blame_feeder(struct flight *flight, const struct error *error)
{
    flight->founder = feeder(flight);
    land(flight, error);
}

static void on_answered(struct ask *ask, const struct answer *answer)
{
    struct flight *flight = OWNER(ask, struct flight, ask);
    if (!answer) {
        blame_feeder(flight, &flight_unanswered);
        return;
    }
    const struct caller *caller = feeder(flight)->origin->caller;
    struct blob *content = answer->stamps->kind == STAMP_FILE ? blob_new(*answer->contents) : NULL;
    if (content)
        stamps_put(flight->service->stamps, caller->uid, caller->connection, answer->stamps,
                   answer->digests);
    struct error error;
    const struct served_path *sighting = served_add(
        flight->record, flight->asked_path, answer->stamps, answer->digests, content, &error);
    blob_release(content);
    if (!sighting) {
        blame_feeder(flight, &error);
        return;
    }
    pool_answer(&flight->task, served_frame(sighting));
    headstart_fed(&flight->headstart);
}

static void on_asked(struct task *task, const char *path)
{
    struct flight *flight = OWNER(task, struct flight, task);
    const struct served_path *sighting = served_find(flight->record, path);
    if (sighting) {
        pool_answer(task, served_frame(sighting));
        return;
    }
    free(flight->asked_path);
    flight->asked_path = memory_text(bytes_of(path));
    ask_feeder(flight);
}

static void make_entry(void *context)
{
    struct flight *flight = context;
    flight->entry = served_entry(flight->record, flight->job, &flight->key, flight->scope,
                                 flight->delivery.outcome);
    buffer_free(&flight->delivery.owner);
}

static void on_entry_made(void *context)
{
    static const struct error nonsense = {CODE_WORKER_DIED, "the worker sent nonsense", ""};
    struct flight *flight = context;
    flight->working = false;
    bool uploading = flight->entry && kind_is_cached(kind_of(flight->job)) &&
                     service_store(flight->service, flight->entry, TIER_MISS);
    fleet_release(flight->lease, uploading);
    flight->lease = NULL;
    headstart_landed(&flight->headstart, flight->entry ? &flight->entry->outcome : NULL);
    land(flight, flight->entry ? NULL : &nonsense);
}

static void on_finished(struct task *task, struct delivery delivery)
{
    struct flight *flight = OWNER(task, struct flight, task);
    flight->delivery = delivery;
    flight->working = true;
    loop_offload(delivery.outcome.size, make_entry, on_entry_made, flight);
}

static void on_failed(struct task *task, const struct error *error)
{
    struct flight *flight = OWNER(task, struct flight, task);
    ask_cancel(&flight->ask);
    if (!error || (error->code == CODE_WORKER_DIED && headstart_revoke(&flight->headstart)))
        launch(flight);
    else
        land(flight, error);
}

static void encode_job(void *context)
{
    struct flight *flight = context;
    flight->task.frame = job_frame(flight->job);
}

static void on_job_encoded(void *context)
{
    struct flight *flight = context;
    flight->working = false;
    if (!feeder(flight)) {
        flight_free(flight);
        return;
    }
    flight->task.uid = feeder(flight)->origin->caller->uid;
    flight->task.connection = feeder(flight)->origin->caller->connection;
    flight->task.fd = flight->headstart.fd;
    if (pool_submit(&flight->service->pool, &flight->task))
        headstart_launched(&flight->headstart);
}

static void launch(struct flight *flight)
{
    flight->working = true;
    loop_offload(job_size(flight->job), encode_job, on_job_encoded, flight);
}

static void on_prepared(struct headstart *headstart)
{
    launch(OWNER(headstart, struct flight, headstart));
}

static void prepare(struct flight *flight)
{
    flight->asked_at = loop_now();
    headstart_prepare(&flight->headstart, feeder(flight)->origin);
}

static void on_claim_decided(struct claimant *claimant, enum claim claim)
{
    struct flight *flight = OWNER(claimant, struct flight, claimant);
    flight->fleet_has_news = claim == CLAIM_LOOK_AGAIN;
    if (flight->fleet_has_news)
        land(flight, NULL);
    else
        prepare(flight);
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
        if (!digest_equal(&flight->key, key))
            continue;
        board(flight, passenger);
        if (!timer_running(flight->stall))
            timer_start(flight->stall, STALL_MS);
        return true;
    }
    return false;
}

void flight_found(struct service *service, const struct flight_plan *plan,
                  struct passenger *founder)
{
    struct job *job = plan->job;
    struct flight *flight = NEW(struct flight);
    *flight = (struct flight){.listed = plan->shared,
                              .service = service,
                              .key = plan->key,
                              .scope = service_scope(service, founder->origin->caller->uid),
                              .job = job,
                              .founder = founder,
                              .uid = founder->origin->caller->uid,
                              .patience_ms = STALL_MS,
                              .claimant = {on_claim_decided, is_progressing},
                              .record = served_new(job->flags & JOB_TIMED),
                              .ask.answered = on_answered,
                              .stall = timer_new(on_stall, flight)};
    flight->task = (struct task){.server = fork_server_hold(plan->server),
                                 .name = job->parts[0].name,
                                 .device = job->device,
                                 .fd = -1,
                                 .asked = kind_of(job)->asks_for_files ? on_asked : NULL,
                                 .finished = on_finished,
                                 .failed = on_failed};
    flight->task.runs = &service->runs[kind_of(job)->counter];
    arena_hold(job->arena);
    list_init(&flight->passengers);
    board(flight, founder);
    if (plan->shared)
        table_insert(&service->flights, &flight->node, digest_number(&plan->key));
    flight->headstart = (struct headstart){.service = service,
                                           .job = job,
                                           .server = plan->server,
                                           .record = flight->record,
                                           .ready = on_prepared,
                                           .fd = -1};
    if (plan->leased && service->fleet)
        flight->lease = fleet_claim(service->fleet, &plan->key, plan->offered, &flight->claimant);
    if (!flight->lease)
        prepare(flight);
}

void flight_leave(struct passenger *passenger)
{
    struct flight *flight = passenger->flight;
    if (!flight)
        return;
    bool fed = passenger == feeder(flight);
    disembark(passenger);
    if (feeder(flight)) {
        if (fed)
            hand_over(flight);
    } else if (flight->working) {
        stop(flight);
    } else {
        flight_free(flight);
    }
}
