/* What this process may use of the machine, with its cgroup's limits counted. */
#pragma once

#include <stddef.h>

size_t machine_cores(void);
size_t machine_memory(void);
