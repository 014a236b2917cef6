/* An NVRTC that a user has brought. It may be any code at all, so the fork server only holds its
 * files. Each fork loads it for itself, once that is inside the sandbox. */
#pragma once

#include "daemon/job/frames.h"

/* For the fork server. Takes the files from the daemon. False, with the report's problem set, on
 * failure. The report must last: each fork goes by it, and fills in its own copy. */
bool user_nvrtc_receive(struct report *report);
bool user_nvrtc_is_held(void);

/* For a fork: enters the sandbox and loads the library. Returns NULL, or why it could not. */
const char *user_nvrtc_enter(void);
