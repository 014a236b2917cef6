/* Small conveniences over the daemon's one libuv loop. */
#pragma once

#include <stdbool.h>
#include <uv.h>

#include "daemon/base/list.h"

/* Calls that are put off until the callback that the loop is in has returned.
 *
 * This keeps the daemon's one rule about callbacks: none runs before the call that was given it
 * returns. A function that knows its answer at once defers it. That costs no system call and no
 * turn of the loop. Deferred calls run in the order in which they became due. */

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

typedef void loop_callback(void *context);

/* Returns when no descriptor is watched and no thread works any more. */
void loop_run(void);
/* Milliseconds, as of this turn of the loop. */
uint64_t loop_now(void);

/* Runs work(context), and later done(context) unless that is NULL. If `size` bytes are too many to
 * go through on the loop, the work runs on another thread, and must touch nothing that the loop
 * may. */
void loop_offload(size_t size, loop_callback *work, loop_callback *done, void *context);

/* A timer that its owner can free at any time, even from the callback. It does not keep the loop
 * running. */
struct timer;

struct timer *timer_new(loop_callback *callback, void *context);
void timer_start(struct timer *timer, uint64_t after_ms);
/* Returns the milliseconds that it had left. */
uint64_t timer_stop(struct timer *timer);
bool timer_running(const struct timer *timer);
void timer_free(struct timer *timer);

/* Likewise for a descriptor. The callback learns which of UV_READABLE, UV_WRITABLE and
 * UV_DISCONNECT hold. UV_DISCONNECT is for a peer that is gone altogether, not one that has
 * half-closed. */
struct watch;
typedef void watch_callback(void *context, int events);

/* Takes `fd`, and makes it non-blocking. */
struct watch *watch_new(int fd, watch_callback *callback, void *context);
void watch_set(struct watch *watch, int events);
void watch_free(struct watch *watch);
