/* Decides whose job is next: the user with the fewest running, and of that user's connections the
 * one with the fewest running. Equals take turns. */
#pragma once

#include <sys/types.h>

#include "daemon/base/list.h"

enum ticket_state {
    TICKET_WAITING,
    TICKET_RUNNING,
    TICKET_PARKED, /* started, but waits on its client; that connection starts nothing meanwhile */
    TICKET_RESUMING, /* was parked, and goes before all that have not started */
    TICKET_STATE_COUNT
};

/* Everybody's jobs, a user's, or those of one of a user's connections. */
struct lane {
    struct link link; /* in `above`, longest unserved first */
    struct lane *above;
    uint64_t owner;
    struct link below; /* lanes, or at the bottom the tickets that wait */
    size_t tickets[TICKET_STATE_COUNT];
};

struct ticket {
    struct link link;
    struct lane *lane; /* NULL when not in the queue */
    enum ticket_state state;
};

struct queue {
    struct lane all;
    struct link resuming;
};

void queue_init(struct queue *queue);
void queue_add(struct queue *queue, struct ticket *ticket, uid_t uid, uint64_t connection);
/* Safe to repeat. */
void queue_remove(struct ticket *ticket);
/* To any state but TICKET_WAITING. */
void queue_set(struct queue *queue, struct ticket *ticket, enum ticket_state state);

/* The ticket whose turn it is, or NULL. */
struct ticket *queue_next(struct queue *queue);
/* The first that can start, of those that are next on their connections; or NULL. */
struct ticket *queue_find(struct queue *queue, bool (*can_start)(const struct ticket *ticket));
size_t queue_count(struct queue *queue, uid_t uid, enum ticket_state state);
/* Whether that connection starts nothing, as one of its jobs is parked. */
bool queue_is_held_up(struct queue *queue, uid_t uid, uint64_t connection);
