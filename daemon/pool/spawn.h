/* Starts the program cupj-worker. */
#pragma once

#include <sys/types.h>

/* `role` is "toolkit", which alone has a `root`, or "driver" or "user". `socket` stays the
 * caller's. Returns an errno. */
int spawn_fork_server(pid_t *pid, const char *role, const char *root, size_t job_memory,
                      int socket);
/* Where the program was installed. */
const char *spawn_program(void);
