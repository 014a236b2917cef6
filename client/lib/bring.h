/* Hands the caller's own NVRTC to a daemon that cannot read it. */
#pragma once

#include "client/lib/cupj.h"

/* Returns the reply to the op "bring", which names the toolkit if it is a success. The library and
 * its builtins are read only if the daemon does not know their stamp. */
cupj_result *bring(cupj_client *client, const char *build_id, const char *library, int timeout_ms);
