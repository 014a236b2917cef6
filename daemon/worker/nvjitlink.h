/* Link jobs, through nvJitLink. */
#pragma once

#include "daemon/worker/work.h"

/* Returns the library's version, or 0 if it cannot be used. `runtime` must outlive the process. */
unsigned nvjitlink_load(const char *path, struct bytes runtime, struct hasher *identity,
                        struct linker_limits *limits);
void nvjitlink_run(struct work *work);
