/* The service manager, if there is one: its socket, and its need to hear from us. */
#pragma once

#include "daemon/base/loop.h"

/* The listening socket that it passed, or -1. */
int manager_socket(void);

struct manager {
    struct timer *watchdog;
    uint64_t every_ms, wanted_ms;
    bool notifying;
};

/* Says that the daemon is ready, and from then on that its loop turns. */
void manager_open(struct manager *manager);
/* Asks for time to finish the builds in. The units allow a stop only a few seconds, so that a
 * daemon which has hung holds nobody up. */
void manager_ask_for_time(struct manager *manager, uint64_t milliseconds);
/* The daemon exits within `milliseconds`. */
void manager_close(struct manager *manager, uint64_t milliseconds);
/* Leaves the cause where every user can read it, which the journal is not: `systemctl status`. */
void manager_report_failure(const char *cause);
