/* What each op does. */
#pragma once

#include "daemon/server/counters.h"
#include "daemon/server/exchange.h"
#include "daemon/server/tenants.h"

/* What the ops work on. */
struct ops {
    struct service *service;
    struct tenants tenants;
    const struct users *users;
    struct counters counters;
    bool stopping; /* no more builds are taken */
    void (*stop)(struct ops *ops);
};

/* An exchange's run(). Its context is a struct ops. */
void ops_run(struct exchange *exchange);
