#include "daemon/step/flight.h"

#include <stdlib.h>

void flight_charge(struct flight *flight, size_t more)
{
    const struct passenger *feeder = flight_feeder(flight);
    if (flight->payer)
        *flight->payer -= flight->fed_bytes;
    flight->payer = feeder ? feeder->origin->caller->buffered : NULL;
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
    flight->type->clear(flight);
    fleet_release(flight->lease, false);
    timer_free(flight->lookout);
    free(flight);
}

static void board(struct flight *flight, struct passenger *passenger)
{
    passenger->flight = flight;
    list_append(&flight->passengers, &passenger->link);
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
    flight_charge(flight, 0);
}

void flight_send_away(struct passenger *passenger)
{
    close_to_joiners(passenger->flight);
    disembark(passenger);
    passenger->landed(passenger, &(struct landing){0});
}

void flight_store(struct flight *flight, struct entry *entry)
{
    fleet_release(flight->lease, service_store(flight->service, entry, TIER_MISS));
    flight->lease = NULL;
}

void flight_land(struct flight *flight, struct landing landing, bool own_error)
{
    const struct error *error = landing.error;
    close_to_joiners(flight);
    for (struct passenger *passenger; (passenger = flight_feeder(flight));) {
        bool is_founder = passenger == flight->founder;
        landing.own = is_founder && landing.entry;
        landing.error = is_founder || !own_error ? error : NULL;
        disembark(passenger);
        passenger->landed(passenger, &landing);
    }
    flight_free(flight);
}

static void on_lookout(void *context)
{
    struct flight *flight = context;
    flight->type->look(flight);
}

static void on_claim_decided(struct claimant *claimant, enum claim claim)
{
    struct flight *flight = OWNER(claimant, struct flight, claimant);
    if (claim == CLAIM_LOOK_AGAIN)
        flight_land(flight, (struct landing){.fleet_has_news = true}, false);
    else
        flight->type->start(flight);
}

static bool is_progressing(struct claimant *claimant)
{
    const struct flight *flight = OWNER(claimant, struct flight, claimant);
    return !flight->type->is_stalled(flight);
}

bool flight_join(struct service *service, const struct digest *key, struct passenger *passenger)
{
    for (struct node *node = table_first(&service->flights, digest_number(key)); node;
         node = table_next(node)) {
        struct flight *flight = OWNER(node, struct flight, node);
        if (!digest_equal(&flight->key, key))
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
    const struct flight_type *type =
        kind_of(plan->job)->venue == VENUE_CLIENT ? &client_flight : &worker_flight;
    struct flight *flight = type->create(service, plan);
    *flight = (struct flight){.type = type,
                              .service = service,
                              .key = plan->key,
                              .joinable = plan->shared,
                              .founder = founder,
                              .tenant = founder->origin->caller->tenant,
                              .lookout = timer_new(on_lookout, flight),
                              .claimant = {on_claim_decided, is_progressing}};
    list_init(&flight->passengers);
    board(flight, founder);
    if (plan->shared)
        table_insert(&service->flights, &flight->node, digest_number(&plan->key));
    if (plan->leased && service_has_tier(service, TIER_REMOTE, &plan->owner))
        flight->lease = fleet_claim(service->fleet, &plan->key, plan->offered, &flight->claimant);
    if (!flight->lease)
        type->start(flight);
}

void flight_leave(struct passenger *passenger)
{
    struct flight *flight = passenger->flight;
    if (!flight)
        return;
    bool fed = passenger == flight_feeder(flight);
    disembark(passenger);
    if (!flight_feeder(flight) && !flight->type->is_landing(flight))
        flight_free(flight);
    else if (fed)
        flight->type->lose_feeder(flight);
}
