/* Small conveniences over the daemon's one libuv loop. */
#pragma once

#include <stdbool.h>
#include <uv.h>

#include "daemon/base/defer.h"

typedef void loop_callback(void *context);

/* Returns when no descriptor is watched and no thread works any more. */
void loop_run(void);
/* Milliseconds, as of this turn of the loop. */
uint64_t loop_now(void);

/* Runs work(context), and later done(context). If `size` bytes are too many to go through on the
 * loop, the work runs on another thread, and must touch nothing that the loop may. */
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
