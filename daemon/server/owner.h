/* Who may do what concerns the whole daemon. */
#pragma once

#include "daemon/files/caller.h"

/* The daemon's own user or root, and not from another PID namespace. */
bool is_owner(const struct caller *caller);
