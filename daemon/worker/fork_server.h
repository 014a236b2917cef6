/* The fork server's loop: forks workers, keeps them within their memory, and reports their ends. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Call it before NVIDIA's code is loaded. A thread of theirs would otherwise take the signal that
 * tells of a worker's end. */
void fork_server_prepare(void);
/* Returns when the daemon has gone and so have all workers. */
void fork_server_run(size_t memory_limit, bool sandboxed);
