#include "daemon/base/loop.h"

#include <stdlib.h>
#include <unistd.h>

static struct link due = {&due, &due};

void defer_cancel(struct deferred *deferred)
{
    if (deferred->run)
        list_remove(&deferred->link);
    deferred->run = NULL;
}

void defer_until(struct link *event, struct deferred *deferred, void (*run)(struct deferred *))
{
    defer_cancel(deferred);
    deferred->run = run;
    list_append(event, &deferred->link);
}

void defer(struct deferred *deferred, void (*run)(struct deferred *))
{
    defer_until(&due, deferred, run);
}

void defer_announce(struct link *event)
{
    while (!list_empty(event))
        list_move_to_end(&due, event->next);
}

void defer_run_due(void)
{
    for (struct deferred *deferred; (deferred = LIST_FIRST(struct deferred, link, &due));) {
        void (*run)(struct deferred *) = deferred->run;
        defer_cancel(deferred);
        run(deferred);
    }
}

/* About a fifth of a millisecond of hashing. */
#define INLINE_BYTES (256 * KIB)

void loop_run(void)
{
    defer_run_due();
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}

uint64_t loop_now(void)
{
    return uv_now(uv_default_loop());
}

struct offload {
    uv_work_t request;
    struct deferred deferred;
    loop_callback *work, *done;
    void *context;
};

static void offload_work(uv_work_t *request)
{
    struct offload *offload = OWNER(request, struct offload, request);
    offload->work(offload->context);
}

static void offload_finish(struct deferred *deferred)
{
    struct offload *offload = OWNER(deferred, struct offload, deferred);
    if (offload->done)
        offload->done(offload->context);
    free(offload);
}

static void offload_done(uv_work_t *request, int status)
{
    (void)status;
    offload_finish(&OWNER(request, struct offload, request)->deferred);
    defer_run_due();
}

void loop_offload(size_t size, loop_callback *work, loop_callback *done, void *context)
{
    struct offload *offload = memory_resize(NULL, 1, sizeof *offload);
    *offload = (struct offload){.work = work, .done = done, .context = context};
    if (size > INLINE_BYTES) {
        uv_queue_work(uv_default_loop(), &offload->request, offload_work, offload_done);
    } else {
        work(context);
        defer(&offload->deferred, offload_finish);
    }
}

/* The handle is the first member of both structs below. */
static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

struct timer {
    uv_timer_t handle;
    loop_callback *callback;
    void *context;
};

struct timer *timer_new(loop_callback *callback, void *context)
{
    struct timer *timer = NEW(struct timer);
    timer->callback = callback;
    timer->context = context;
    uv_timer_init(uv_default_loop(), &timer->handle);
    uv_unref((uv_handle_t *)&timer->handle);
    return timer;
}

static void on_timer(uv_timer_t *handle)
{
    struct timer *timer = OWNER(handle, struct timer, handle);
    timer->callback(timer->context);
    defer_run_due();
}

void timer_start(struct timer *timer, uint64_t after_ms)
{
    uv_timer_start(&timer->handle, on_timer, after_ms, 0);
}

uint64_t timer_stop(struct timer *timer)
{
    uint64_t left_ms = uv_timer_get_due_in(&timer->handle);
    uv_timer_stop(&timer->handle);
    return left_ms;
}

bool timer_running(const struct timer *timer)
{
    return uv_is_active((const uv_handle_t *)&timer->handle);
}

void timer_free(struct timer *timer)
{
    if (timer)
        uv_close((uv_handle_t *)&timer->handle, free_handle);
}

struct watch {
    uv_poll_t handle;
    int fd, events;
    watch_callback *callback;
    void *context;
};

struct watch *watch_new(int fd, watch_callback *callback, void *context)
{
    struct watch *watch = NEW(struct watch);
    *watch = (struct watch){.fd = fd, .callback = callback, .context = context};
    if (uv_poll_init(uv_default_loop(), &watch->handle, fd) != 0)
        memory_exhausted();
    return watch;
}

/* libuv's UV_DISCONNECT fires on a half-close too. But it reports a full hang-up as every event
 * that was asked for, and nothing here sends urgent data, so UV_PRIORITIZED stands in. */
static void on_poll(uv_poll_t *handle, int status, int events)
{
    struct watch *watch = OWNER(handle, struct watch, handle);
    if (status < 0) {
        events = watch->events;
        watch->events = 0; /* libuv has stopped the handle */
    } else if (events & UV_PRIORITIZED) {
        events = (events & ~UV_PRIORITIZED) | UV_DISCONNECT;
    }
    watch->callback(watch->context, events);
    defer_run_due();
}

void watch_set(struct watch *watch, int events)
{
    if (events == watch->events)
        return;
    watch->events = events;
    if (events & UV_DISCONNECT)
        events = (events & ~UV_DISCONNECT) | UV_PRIORITIZED;
    uv_poll_start(&watch->handle, events, on_poll);
}

void watch_free(struct watch *watch)
{
    if (!watch)
        return;
    uv_close((uv_handle_t *)&watch->handle, free_handle);
    close(watch->fd);
}
