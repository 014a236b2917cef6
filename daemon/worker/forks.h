/* What a fork server does with a process of its own, be it a worker or a start-up test. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

/* fork(), but the child cannot speak for the server, and is killed when that ends. */
pid_t forks_start(void);
size_t forks_resident_bytes(pid_t pid);
