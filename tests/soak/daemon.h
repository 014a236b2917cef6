/* The daemon under test, with caches so small that both evict. */
#pragma once

#include "util/buffer.h"

#define DAEMON_SOCKET "socket"

struct usage {
    long resident_kib;
    long descriptors;
};

/* Moves to a new temporary folder, starts the build tree's cupjd there, and waits for it. */
void daemon_start(void);
struct usage daemon_usage(void);
/* Requires a clean exit, and removes the folder. */
void daemon_stop(void);

/* Ends the run, and with it the daemon. The folder stays, for the daemon's log. */
_Noreturn void fail(const char *format, ...) PRINTF_LIKE(1, 2);
/* Runs a program from beside the daemon to its end. It must exit with 0. */
void daemon_run_client(const char *const *words);
