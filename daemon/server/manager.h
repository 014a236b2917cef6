/* The service manager, if there is one: its socket, and its need to hear from us. */
#pragma once

#include "daemon/base/loop.h"

/* The listening socket that it passed, or -1. */
int manager_socket(void);

struct manager {
    struct timer *watchdog;
    uint64_t every_ms;
    bool notifying;
};

/* Says that the daemon is ready, and from then on that its loop turns. */
void manager_open(struct manager *manager);
void manager_close(struct manager *manager);
