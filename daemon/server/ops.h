/* What each op does. */
#pragma once

#include "daemon/server/connection.h"
#include "daemon/server/stats.h"
#include "daemon/server/tenants.h"

/* What the ops work on. */
struct ops {
    struct service *service;
    struct tenants tenants;
    size_t connection_limit; /* for each user */
    struct counters counters;
    bool stopping; /* no more builds are taken */
    void (*stop)(struct ops *ops);
};

/* Takes the message, and replies to it. What is large is decoded and encoded off the loop. */
void ops_take(struct ops *ops, struct connection *connection, struct incoming *incoming);
