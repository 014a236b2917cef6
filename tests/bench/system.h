/* Processes and files. Throughout the benchmark, a failure ends the run: no call returns one. */
#pragma once

#include <sys/types.h>

#include "util/buffer.h"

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
