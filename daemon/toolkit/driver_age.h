/* Whether the node's driver can load what a toolkit makes. */
#pragma once

#include "daemon/pool/fork_server.h"

/* If it is, `text` says so to the user. */
bool driver_is_too_old(const struct fork_server *driver, const struct report *toolkit, bool ptx,
                       char text[256]);
