/* Starts a private daemon. */
#pragma once

#include <stdbool.h>

#include "client/lib/cupj.h"

/* Returns once a daemon answers `client`, be it ours or one that another process started first. It
 * listens on `named`, or on the private socket if that is NULL. Complains on failure. */
bool launch_daemon(cupj_client *client, const char *named);
