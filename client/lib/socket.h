/* Finds the daemon's socket, connects, and decides how far to trust what answers. */
#pragma once

#include "client/lib/status.h"

/* The longest that a connect() or a blocking recv() waits. */
#define TICK_MS 100

struct peer {
    int fd;
    bool trusted;    /* it may be served files */
    bool is_private; /* it was found on the user's private socket */
};

/* With `named` NULL, tries the system's socket and then the private one. Fails with CODE_BUSY if a
 * listener's backlog stayed full for a tick. */
bool socket_connect(const char *named, struct peer *peer, struct error *error);
