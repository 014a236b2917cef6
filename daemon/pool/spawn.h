/* Starts the program cupj-worker. */
#pragma once

#include <sys/types.h>

/* `root` is a toolkit's, or NULL for the driver. `socket` stays the caller's. Returns an errno. */
int spawn_fork_server(pid_t *pid, const char *root, size_t job_memory, int socket);
/* Where the program was installed. */
const char *spawn_program(void);
