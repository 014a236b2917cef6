/* What a fork server does with a process of its own, be it a worker or a start-up test. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* fork(), but the child cannot speak for the server, and is killed when that ends. */
pid_t forks_start(void);
/* True if it had more resident memory than that. */
bool forks_kill_if_over(pid_t pid, size_t resident_bytes);
