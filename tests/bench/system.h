/* Processes, files and clocks, as the benchmark needs them. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "util/buffer.h"

/* Processes and files. Throughout the benchmark, a failure ends the run: no call returns one. */

_Noreturn void fail(const char *format, ...) PRINTF_LIKE(1, 2);
/* Fails with `what` and errno unless `holds`. */
void require(bool holds, const char *what);
/* The caller frees the text. */
char *format_text(const char *format, ...) PRINTF_LIKE(1, 2);

/* Returns in a child whose current folder is new and empty. However that child ends, the parent
 * waits for all that it started, removes the folder, and exits as the child did. */
void scratch_enter(void);
/* The absolute path of `name` in that folder, and of `name` beside this program. Free both. */
char *scratch_path(const char *name);
char *sibling_path(const char *name);

/* A fork() whose child does not outlive the calling thread. */
pid_t process_fork(void);
void process_stop(pid_t pid);
/* Runs a program to its successful end. `arguments` ends with NULL. */
void process_run(const char *const *arguments);

/* What follows "key:" in a file such as /proc/cpuinfo, or NULL. The caller frees it. */
char *file_field(const char *path, const char *key);
/* False if the other end closed first. */
bool read_fully(int fd, void *data, size_t size);
void write_fully(int fd, const void *data, size_t size);

/* Times one action, alone or on many threads. All times are in seconds. */

#define MOST_THREADS 256

typedef void action(void *context);

double time_now(void);
void time_sleep(double seconds);
/* Sorts `values`, and returns the one that is `share` of the way up. */
double quantile(double *values, size_t count, double share);

/* That quantile, or the median, of the times of `count` calls. */
double time_quantile(action *act, void *context, size_t count, double share);
double time_median(action *act, void *context, size_t count);
/* Calls a second, when `threads` threads start together and make `each` calls. Thread i gets the
 * context that lies i * `stride` bytes after the first; so with 0, they share it. */
double time_rate(action *act, void *contexts, size_t stride, size_t threads, size_t each);
