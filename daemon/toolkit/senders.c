#include "daemon/toolkit/senders.h"

#include <stdlib.h>

#include "daemon/base/memory.h"

#define TURN_MS (15 * 1000)

struct sender {
    struct link link;
    struct senders *senders;
    uid_t uid;
    struct timer *deadline;
    struct deferred on_gone;
};

static void end_turn(void *context)
{
    struct sender *sender = context;
    defer_announce(sender->senders->changed);
    defer_cancel(&sender->on_gone);
    timer_free(sender->deadline);
    list_remove(&sender->link);
    free(sender);
}

static void on_gone(struct deferred *deferred)
{
    end_turn(OWNER(deferred, struct sender, on_gone));
}

void senders_open(struct senders *senders, struct link *changed)
{
    list_init(&senders->list);
    senders->changed = changed;
}

void senders_close(struct senders *senders)
{
    LIST_EACH (sender, struct sender, link, &senders->list)
        end_turn(sender);
}

bool senders_have(const struct senders *senders, uid_t uid)
{
    LIST_EACH (sender, struct sender, link, &senders->list)
        if (sender->uid == uid)
            return true;
    return false;
}

void senders_add(struct senders *senders, struct caller *caller)
{
    struct sender *sender = NEW(struct sender);
    *sender = (struct sender){
        .senders = senders, .uid = caller->tenant.uid, .deadline = timer_new(end_turn, sender)};
    list_append(&senders->list, &sender->link);
    timer_start(sender->deadline, TURN_MS);
    defer_until(&caller->gone, &sender->on_gone, on_gone);
}

void senders_remove(struct senders *senders, uid_t uid)
{
    LIST_EACH (sender, struct sender, link, &senders->list)
        if (sender->uid == uid)
            end_turn(sender);
}
