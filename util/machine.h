/* What this process may use of the machine. The limits of its cgroup count, and of those above it,
 * as Slurm sets its limits a few levels up. libuv 1.44 looks at the root cgroup only. */
#pragma once

#include <stddef.h>

size_t machine_cores(void);
size_t machine_memory(void);
/* How much more of it can be had. Cached files count as free. */
size_t machine_free_memory(void);
