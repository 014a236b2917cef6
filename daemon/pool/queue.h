/* Decides whose job is next: the user with the fewest running, and of that user's connections the
 * one with the fewest running. Equals take turns. */
#pragma once

#include <sys/types.h>

#include "daemon/base/list.h"

/* A user's jobs, or those of one of a user's connections. */
struct lane {
    struct link link; /* in `above`, longest unserved first */
    struct lane *above;
    uint64_t owner;
    struct link below; /* lanes, or at the bottom the tickets that wait */
    size_t tickets[3]; /* by state */
};

enum ticket_state {
    TICKET_WAITING,
    TICKET_RUNNING,
    TICKET_PARKED /* started, but waits on its client; that connection starts nothing meanwhile */
};

struct ticket {
    struct link link;
    struct lane *lane; /* NULL when not in the queue */
    enum ticket_state state;
};

/* The queue is the lane above all users. */
void queue_init(struct lane *queue);
void queue_add(struct lane *queue, struct ticket *ticket, uid_t uid, uint64_t connection);
/* Safe to repeat. */
void queue_remove(struct ticket *ticket);
void queue_set(struct ticket *ticket, enum ticket_state state);
/* The waiting ticket whose turn it is, or NULL. */
struct ticket *queue_next(struct lane *queue);
size_t queue_count(struct lane *queue, uid_t uid, enum ticket_state state);
