/* A flight whose job is an action, which its feeder runs.
 *
 * If the feeder leaves, the next passenger runs it from the start. If it stalls, the others go and
 * start a flight of their own, and it may still finish this one. */
#include "daemon/files/check.h"
#include "daemon/step/flight.h"

static const struct error changed = {
    CODE_BAD_REQUEST, "a file's content does not have the size that its stamp gave", ""};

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

static void drop_feeder(struct flight *flight, const struct error *error)
{
    struct passenger *feeder = flight_feeder(flight);
    flight_leave(feeder);
    feeder->landed(feeder, &(struct landing){.error = error});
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
    /* What keeps one passenger's result out of the cache most likely holds for them all. */
    bool alone = self->outcome.flags & OUTCOME_VOLATILE;
    flight_store(&self->flight, entry);
    flight_land(&self->flight, (struct landing){.entry = entry, .alone = alone}, true);
    entry_release(entry);
    service->packings--;
    defer_announce(&service->packed);
}

static void on_learned(struct check *check, enum verdict verdict)
{
    struct client_flight *self = OWNER(check, struct client_flight, check);
    if (verdict != VERDICT_HOLDS) {
        drop_feeder(&self->flight, verdict == VERDICT_DIFFERS ? &changed : check->ask.failure);
        return;
    }
    self->state = PACKING;
    self->flight.service->packings++;
    loop_offload(self->flight.fed_bytes, pack, on_packed, self);
}

static void on_progress(struct ask *ask, const struct answer *answer)
{
    struct passenger *feeder = OWNER(ask, struct passenger, ask);
    struct flight *flight = feeder->flight;
    struct client_flight *self = self_of(flight);
    if (!answer) {
        drop_feeder(flight, ask->failure);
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
        .origin = feeder->origin, .known = flight->service->stamps, .done = on_learned};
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
    struct passenger *feeder = flight_feeder(flight);
    self->state = RUNNING;
    self->heard_at = loop_now();
    flight->founder = feeder;
    feeder->ask.answered = on_progress;
    ask_to_run(&feeder->ask, feeder->origin);
}

static bool is_stalled(const struct flight *flight)
{
    const struct client_flight *self = self_of(flight);
    const struct passenger *feeder = flight_feeder(flight);
    if (self->state != RUNNING && self->state != LEARNING)
        return false;
    uint64_t silent_ms =
        self->state == RUNNING ? loop_now() - self->heard_at : ask_waited_ms(&self->check.ask);
    return silent_ms >= feeder->origin->lease_ms;
}

static void look(struct flight *flight)
{
    if (!flight_is_shared(flight))
        return;
    if (!is_stalled(flight)) {
        timer_start(flight->lookout, LOOK_EVERY_MS);
        return;
    }
    fleet_release(flight->lease, false);
    flight->lease = NULL;
    LIST_EACH (passenger, struct passenger, link, &flight->passengers)
        if (passenger != flight_feeder(flight))
            flight_send_away(passenger);
}

static bool is_landing(const struct flight *flight)
{
    return self_of(flight)->state == PACKING;
}

static void clear(struct flight *flight)
{
    struct client_flight *self = self_of(flight);
    check_clear(&self->check);
    if (self->arena)
        arena_release(self->arena);
    self->arena = NULL;
}

static void lose_feeder(struct flight *flight)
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
    .is_landing = is_landing,
    .lose_feeder = lose_feeder,
    .clear = clear,
};
