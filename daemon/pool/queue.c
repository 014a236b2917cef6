#include "daemon/pool/queue.h"

#include <stdlib.h>

void queue_init(struct queue *queue)
{
    *queue = (struct queue){0};
    list_init(&queue->all.below);
    list_init(&queue->resuming);
}

static struct lane *find_lane(struct lane *above, uint64_t owner)
{
    LIST_EACH (lane, struct lane, link, &above->below)
        if (lane->owner == owner)
            return lane;
    return NULL;
}

static struct lane *make_lane(struct lane *above, uint64_t owner)
{
    struct lane *lane = find_lane(above, owner);
    if (!lane) {
        lane = NEW(struct lane);
        list_init(&lane->below);
        lane->above = above;
        lane->owner = owner;
        list_append(&above->below, &lane->link);
    }
    return lane;
}

static void count(const struct ticket *ticket, int change)
{
    for (struct lane *lane = ticket->lane; lane; lane = lane->above)
        lane->tickets[ticket->state] += (size_t)change;
}

void queue_add(struct queue *queue, struct ticket *ticket, uid_t uid, uint64_t connection)
{
    ticket->lane = make_lane(make_lane(&queue->all, uid), connection);
    ticket->state = TICKET_WAITING;
    list_append(&ticket->lane->below, &ticket->link);
    count(ticket, 1);
}

static bool is_unused(const struct lane *lane)
{
    size_t tickets = 0;
    for (size_t state = 0; state < TICKET_STATE_COUNT; state++)
        tickets += lane->tickets[state];
    return tickets == 0;
}

void queue_remove(struct ticket *ticket)
{
    if (!ticket->lane)
        return;
    count(ticket, -1);
    list_remove(&ticket->link);
    for (struct lane *lane = ticket->lane, *above; (above = lane->above) && is_unused(lane);
         lane = above) {
        list_remove(&lane->link);
        free(lane);
    }
    ticket->lane = NULL;
}

void queue_set(struct queue *queue, struct ticket *ticket, enum ticket_state state)
{
    count(ticket, -1);
    ticket->state = state;
    count(ticket, 1);
    list_remove(&ticket->link);
    if (state == TICKET_RESUMING)
        list_append(&queue->resuming, &ticket->link);
    for (struct lane *lane = ticket->lane; lane->above; lane = lane->above)
        list_move_to_end(&lane->above->below, &lane->link);
}

static bool is_behind(const struct lane *lane, const struct lane *best)
{
    return lane->tickets[TICKET_WAITING] &&
           (!best || lane->tickets[TICKET_RUNNING] < best->tickets[TICKET_RUNNING]);
}

static struct lane *next_connection(struct lane *user)
{
    struct lane *best = NULL;
    LIST_EACH (lane, struct lane, link, &user->below)
        if (!lane->tickets[TICKET_PARKED] && is_behind(lane, best))
            best = lane;
    return best;
}

struct ticket *queue_next(struct queue *queue)
{
    if (!list_empty(&queue->resuming))
        return LIST_FIRST(struct ticket, link, &queue->resuming);
    struct lane *best = NULL;
    LIST_EACH (user, struct lane, link, &queue->all.below) {
        struct lane *lane =
            is_behind(user, best ? best->above : NULL) ? next_connection(user) : NULL;
        best = lane ? lane : best;
    }
    return best ? LIST_FIRST(struct ticket, link, &best->below) : NULL;
}

struct ticket *queue_find(struct queue *queue, bool (*can_start)(const struct ticket *ticket))
{
    LIST_EACH (user, struct lane, link, &queue->all.below) {
        LIST_EACH (lane, struct lane, link, &user->below) {
            struct ticket *ticket = LIST_FIRST(struct ticket, link, &lane->below);
            if (ticket && can_start(ticket))
                return ticket;
        }
    }
    return NULL;
}

bool queue_is_held_up(struct queue *queue, uid_t uid, uint64_t connection)
{
    struct lane *user = find_lane(&queue->all, uid);
    const struct lane *lane = user ? find_lane(user, connection) : NULL;
    return lane && lane->tickets[TICKET_PARKED];
}

size_t queue_count(struct queue *queue, uid_t uid, enum ticket_state state)
{
    const struct lane *user = find_lane(&queue->all, uid);
    return user ? user->tickets[state] : 0;
}
