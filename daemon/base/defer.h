/* Calls that are put off until the callback that the loop is in has returned.
 *
 * This keeps the daemon's one rule about callbacks: none runs before the call that was given it
 * returns. A function that knows its answer at once defers it. That costs no system call and no
 * turn of the loop. Deferred calls run in the order in which they became due. */
#pragma once

#include "daemon/base/list.h"

/* Zero is idle. */
struct deferred {
    struct link link;
    void (*run)(struct deferred *deferred);
};

/* These two replace what `deferred` was waiting for. An event is a list of those who wait. */
void defer(struct deferred *deferred, void (*run)(struct deferred *));
void defer_until(struct link *event, struct deferred *deferred, void (*run)(struct deferred *));
/* All that wait for `event` become due. */
void defer_announce(struct link *event);
/* Safe on one that is idle. */
void defer_cancel(struct deferred *deferred);

/* For the loop: runs all that are due, and all that become due meanwhile. */
void defer_run_due(void);
