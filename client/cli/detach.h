/* A private daemon outlives the process that starts it, and serves others. So it keeps nothing that
 * was meant for that process alone, such as a rank's binding to one core. */
#pragma once

#include <stdbool.h>

/* Resets what this process's children would inherit, but for the environment, and makes `log` its
 * standard error. What cannot be reset is said there. False, with errno set, if it cannot leave the
 * caller's session and streams. */
bool detach_process(int log);
/* The variables that the daemon and its workers read, ended by NULL. The caller frees the list, but
 * not its strings. */
char **detach_environment(void);
