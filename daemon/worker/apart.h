/* Runs parts of a start-up test as jobs would run: each in a fork of its own, in the sandbox. The
 * code in there may be a user's, so each is bounded in time and memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Zeroed memory that this process shares with the forks that it then makes. They may write anything
 * there. */
void *apart_share(size_t size);
/* Call it before the first worker is forked, since workers must share nothing. */
void apart_unshare(void *memory, size_t size);

/* Has a fork call run(context, obstacle), where `obstacle` is serve_isolate()'s. Returns its pid,
 * or -1. */
pid_t apart_start(void (*run)(void *context, const char *obstacle), void *context);
/* Waits until pids[awaited] has ended, and sets it to 0. The others are kept in bounds meanwhile.
 */
void apart_await(pid_t *pids, size_t count, size_t awaited);
