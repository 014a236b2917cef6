#include "daemon/base/defer.h"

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
