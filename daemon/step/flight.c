#include "daemon/step/flight.h"

#include <stdlib.h>

void flight_charge(struct flight *flight, size_t more)
{
    const struct waiter *leader = flight_leader(flight);
    if (flight->payer)
        *flight->payer -= flight->held_bytes;
    flight->payer = leader ? leader->origin->client->buffered : NULL;
    flight->held_bytes += more;
    if (flight->payer)
        *flight->payer += flight->held_bytes;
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
    timer_free(flight->stall_timer);
    free(flight);
}

static void add_waiter(struct flight *flight, struct waiter *waiter)
{
    waiter->flight = flight;
    list_append(&flight->waiters, &waiter->link);
}

static void remove_waiter(struct waiter *waiter)
{
    struct flight *flight = waiter->flight;
    ask_cancel(&waiter->ask);
    prefetch_clear(&waiter->prefetch);
    list_remove(&waiter->link);
    waiter->flight = NULL;
    if (flight->initiator == waiter)
        flight->initiator = NULL;
    flight_charge(flight, 0);
}

void flight_dismiss(struct waiter *waiter)
{
    close_to_joiners(waiter->flight);
    remove_waiter(waiter);
    waiter->ended(waiter, &(struct flight_result){0});
}

void flight_store(struct flight *flight, struct entry *entry)
{
    entry->name = flight->name;
    fleet_release(flight->lease, service_store(flight->service, entry, TIER_MISS));
    flight->lease = NULL;
}

void flight_finish(struct flight *flight, struct flight_result result, bool own_error)
{
    const struct error *error = result.error;
    close_to_joiners(flight);
    for (struct waiter *waiter; (waiter = flight_leader(flight));) {
        bool is_initiator = waiter == flight->initiator;
        result.own = is_initiator && result.entry;
        result.error = is_initiator || !own_error ? error : NULL;
        remove_waiter(waiter);
        waiter->ended(waiter, &result);
    }
    flight_free(flight);
}

static void on_stall_timer(void *context)
{
    struct flight *flight = context;
    flight->type->look(flight);
}

static void on_claim_decided(struct claimant *claimant, enum claim claim)
{
    struct flight *flight = OWNER(claimant, struct flight, claimant);
    if (claim == CLAIM_LOOK_AGAIN)
        flight_finish(flight, (struct flight_result){.fleet_has_news = true}, false);
    else
        flight->type->start(flight);
}

static bool is_progressing(struct claimant *claimant)
{
    const struct flight *flight = OWNER(claimant, struct flight, claimant);
    return !flight->type->is_stalled(flight);
}

bool flight_join(struct service *service, const struct digest *key, struct waiter *waiter)
{
    for (struct node *node = table_first(&service->flights, digest_number(key)); node;
         node = table_next(node)) {
        struct flight *flight = OWNER(node, struct flight, node);
        if (!digest_equal(&flight->key, key))
            continue;
        add_waiter(flight, waiter);
        if (!timer_running(flight->stall_timer))
            timer_start(flight->stall_timer, LOOK_EVERY_MS);
        return true;
    }
    return false;
}

void flight_start(struct service *service, const struct flight_plan *plan, struct waiter *initiator)
{
    const struct flight_type *type =
        kind_of(plan->job)->runs_in == IN_CLIENT ? &client_flight : &worker_flight;
    struct flight *flight = type->create(service, plan);
    *flight = (struct flight){.type = type,
                              .service = service,
                              .key = plan->key,
                              .name = plan->name,
                              .joinable = plan->shared,
                              .initiator = initiator,
                              .tenant = initiator->origin->client->tenant,
                              .stall_timer = timer_new(on_stall_timer, flight),
                              .claimant = {on_claim_decided, is_progressing}};
    list_init(&flight->waiters);
    add_waiter(flight, initiator);
    if (plan->shared)
        table_insert(&service->flights, &flight->node, digest_number(&plan->key));
    if (plan->leased && service_has_tier(service, TIER_REMOTE, &plan->owner))
        flight->lease = fleet_claim(service->fleet, &plan->key, plan->offered, &flight->claimant);
    else
        type->start(flight);
}

void flight_leave(struct waiter *waiter)
{
    struct flight *flight = waiter->flight;
    if (!flight)
        return;
    bool led = waiter == flight_leader(flight);
    remove_waiter(waiter);
    if (!flight_leader(flight) && !flight->type->has_result(flight))
        flight_free(flight);
    else if (led)
        flight->type->lose_leader(flight);
}
