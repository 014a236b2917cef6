/* The parent's loop: forks workers, keeps them within their memory, and reports their ends. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Returns when the daemon has gone and so have all workers. */
void nursery_run(size_t memory_limit, bool sandboxed);
