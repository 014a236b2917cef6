/* Link jobs, through nvJitLink. */
#pragma once

#include "daemon/worker/work.h"

/* Fills in the report's linker version and what that cannot do, unless the library cannot be used.
 * `runtime` must outlive the process. */
void nvjitlink_load(const char *path, struct bytes runtime, struct hasher *identity,
                    struct report *report);
void nvjitlink_run(struct work *work);
