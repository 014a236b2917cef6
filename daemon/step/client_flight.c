/* A flight whose job is an action, which its leader runs.
 *
 * If the leader leaves, the next waiter runs it from the start. If it stalls, the others go and
 * start a flight of their own, and it may still finish this one. */
#include <errno.h>
#include <signal.h>

#include "daemon/step/flight.h"

static const struct error changed = {
    CODE_BAD_REQUEST, "a file's content does not have the size that its stamp gave", ""};

static const struct error too_large = {CODE_TOO_LARGE,
                                       "the result is larger than the daemon's caches",
                                       "raise cupjd's --memory-size or --cache-size"};

struct client_flight {
    struct flight flight;
    enum {
        LEASING,
        RUNNING,
        LEARNING,
        PACKING
    } state;
    uint64_t heard_at;
    struct check check; /* which learns the manifest */

    /* The result, on its way to becoming an entry. A flight that is packing is not freed. */
    struct arena *arena; /* of the client's message, which the outcome is in; or NULL */
    struct outcome outcome;
    struct entry *entry;
};

static struct client_flight *self_of(const struct flight *flight)
{
    return OWNER(flight, struct client_flight, flight);
}

static void drop_leader(struct flight *flight, const struct error *error)
{
    struct waiter *leader = flight_leader(flight);
    flight_leave(leader);
    leader->ended(leader, &(struct flight_result){.error = error});
}

static void pack(void *context)
{
    struct client_flight *self = context;
    struct buffer body = {0};
    manifest_encode(&self->check.learned, &body);
    outcome_encode(&self->outcome, &body);
    self->entry = entry_new(&self->flight.key, &self->flight.tenant, memory_take(&body));
}

static void on_packed(void *context)
{
    struct client_flight *self = context;
    struct service *service = self->flight.service;
    struct entry *entry = self->entry;
    /* What keeps one waiter's result out of the cache most likely holds for them all. */
    bool alone = self->outcome.flags & OUTCOME_VOLATILE;
    const struct error *error = alone || service_has_room(service, entry) ? NULL : &too_large;
    flight_store(&self->flight, entry);
    flight_finish(&self->flight,
                  (struct flight_result){.entry = entry, .error = error, .alone = alone}, true);
    entry_release(entry);
    service->packings--;
    defer_announce(&service->quieter);
}

static void on_learned(struct check *check, enum check_result result)
{
    struct client_flight *self = OWNER(check, struct client_flight, check);
    if (result != CHECK_HOLDS) {
        drop_leader(&self->flight, result == CHECK_DIFFERS ? &changed : check->ask.failure);
        return;
    }
    self->state = PACKING;
    self->flight.service->packings++;
    loop_offload(self->flight.held_bytes, pack, on_packed, self);
}

static void on_progress(struct ask *ask, const struct answer *answer)
{
    struct waiter *leader = OWNER(ask, struct waiter, ask);
    struct flight *flight = leader->flight;
    struct client_flight *self = self_of(flight);
    if (!answer) {
        drop_leader(flight, ask->failure);
        return;
    }
    self->heard_at = loop_now();
    const struct progress *progress = answer->progress;
    if (progress->state == PROGRESS_RUNNING)
        return;
    self->state = LEARNING;
    self->arena = arena_hold(progress->arena);
    self->outcome = progress->outcome;
    flight_charge(flight, 2 * progress->size); /* the entry is a copy */
    self->check = (struct check){
        .origin = leader->origin, .known = flight->service->stamps, .done = on_learned};
    check_learn(&self->check, progress->paths, answer->stamps, answer->count, progress->arena);
}

static struct flight *create(struct service *service, const struct flight_plan *plan)
{
    (void)service, (void)plan;
    struct client_flight *self = NEW(struct client_flight);
    return &self->flight;
}

static void start(struct flight *flight)
{
    struct client_flight *self = self_of(flight);
    struct waiter *leader = flight_leader(flight);
    self->state = RUNNING;
    self->heard_at = loop_now();
    flight->initiator = leader;
    leader->ask.answered = on_progress;
    ask_to_run(&leader->ask, leader->origin);
}

static bool is_stalled(const struct flight *flight)
{
    const struct client_flight *self = self_of(flight);
    const struct waiter *leader = flight_leader(flight);
    if (self->state != RUNNING && self->state != LEARNING)
        return false;
    uint64_t silent_ms =
        self->state == RUNNING ? loop_now() - self->heard_at : ask_waited_ms(&self->check.ask);
    /* A child of a process that has died may still hold its connection. */
    pid_t pid = leader->origin->client->pid;
    return silent_ms >= leader->origin->lease_ms ||
           (pid > 0 && kill(pid, 0) != 0 && errno == ESRCH);
}

static void look(struct flight *flight)
{
    if (!flight_is_shared(flight))
        return;
    if (!is_stalled(flight)) {
        timer_start(flight->stall_timer, LOOK_EVERY_MS);
        return;
    }
    fleet_release(flight->lease, false);
    flight->lease = NULL;
    LIST_EACH (waiter, struct waiter, link, &flight->waiters)
        if (waiter != flight_leader(flight))
            flight_dismiss(waiter);
}

static bool has_result(const struct flight *flight)
{
    return self_of(flight)->state == PACKING;
}

static void clear(struct flight *flight)
{
    struct client_flight *self = self_of(flight);
    check_clear(&self->check);
    arena_release(self->arena);
    self->arena = NULL;
}

static void lose_leader(struct flight *flight)
{
    if (self_of(flight)->state == RUNNING || self_of(flight)->state == LEARNING) {
        clear(flight);
        start(flight);
    }
}

const struct flight_type client_flight = {
    .create = create,
    .start = start,
    .look = look,
    .is_stalled = is_stalled,
    .has_result = has_result,
    .lose_leader = lose_leader,
    .clear = clear,
};
