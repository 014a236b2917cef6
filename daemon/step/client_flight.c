/* A flight whose job is a program, which its feeder runs.
 *
 * If the feeder leaves, the next passenger runs it from the start. If it stalls, the others go and
 * start a flight of their own, and it may still finish this one. */
#include "daemon/files/survey.h"
#include "daemon/step/flight_type.h"

/* A client says several times a second that its program is at work. */
enum {
    STALL_MS = 3000
};

/* A result on its way to becoming an entry. While another thread works on it, it outlives the
 * flight. */
struct packing {
    struct client_flight *owner; /* NULL once that is gone */
    struct arena *arena;         /* of the client's message, which all this is in */
    struct digest key;
    uid_t uid;
    struct manifest manifest;
    struct outcome outcome;
    struct entry *entry;
};

struct client_flight {
    struct flight flight;
    enum {
        LEASING,
        RUNNING,
        SURVEYING,
        PACKING
    } state;
    uint64_t began_at, heard_at;
    struct survey survey;
    struct packing *packing; /* or NULL */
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
    struct packing *packing = context;
    struct buffer body = {0};
    manifest_encode(&packing->manifest, &body);
    outcome_encode(&packing->outcome, &body);
    packing->entry = entry_new(&packing->key, packing->uid, memory_take(&body));
}

static void on_packed(void *context)
{
    struct packing *packing = context;
    struct client_flight *self = packing->owner;
    if (self) {
        /* What keeps one passenger's result out of the cache most likely holds for them all. */
        bool alone = packing->outcome.flags & OUTCOME_VOLATILE;
        flight_store(&self->flight, packing->entry);
        flight_land(&self->flight, (struct landing){.entry = packing->entry, .alone = alone}, true);
    }
    entry_release(packing->entry);
    arena_release(packing->arena);
}

static void on_surveyed(struct survey *survey, const struct error *error)
{
    struct client_flight *self = OWNER(survey, struct client_flight, survey);
    if (error) {
        drop_feeder(&self->flight, error);
        return;
    }
    self->state = PACKING;
    self->packing->manifest = survey->manifest;
    loop_offload(self->flight.fed_bytes, pack, on_packed, self->packing);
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
    self->state = SURVEYING;
    self->packing = arena_zeroed(progress->arena, 1, sizeof *self->packing);
    *self->packing = (struct packing){.owner = self,
                                      .arena = arena_hold(progress->arena),
                                      .key = flight->key,
                                      .uid = flight->uid,
                                      .outcome = progress->outcome};
    flight_charge(flight, progress->size);
    self->survey = (struct survey){
        .origin = feeder->origin, .known = flight->service->stamps, .done = on_surveyed};
    survey_start(&self->survey, progress->paths, answer->stamps, answer->count, progress->arena);
}

static struct flight *create(struct service *service, const struct flight_plan *plan, uid_t uid)
{
    (void)service, (void)plan, (void)uid;
    struct client_flight *self = NEW(struct client_flight);
    return &self->flight;
}

static void start(struct flight *flight)
{
    struct client_flight *self = self_of(flight);
    struct passenger *feeder = flight_feeder(flight);
    self->state = RUNNING;
    self->began_at = self->heard_at = loop_now();
    flight->founder = feeder;
    feeder->ask.answered = on_progress;
    ask_to_run(&feeder->ask, feeder->origin);
}

static bool is_stalled(const struct flight *flight)
{
    const struct client_flight *self = self_of(flight);
    if (self->state == SURVEYING)
        return ask_waited_ms(&self->survey.ask) >= STALL_MS;
    return self->state == RUNNING &&
           (loop_now() - self->heard_at >= STALL_MS ||
            loop_now() - self->began_at >= flight->service->config->job_timeout_ms);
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
    survey_cancel(&self->survey);
    if (self->state == PACKING)
        self->packing->owner = NULL;
    else if (self->packing)
        arena_release(self->packing->arena);
    self->packing = NULL;
}

static void lose_feeder(struct flight *flight)
{
    if (self_of(flight)->state == RUNNING || self_of(flight)->state == SURVEYING) {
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
