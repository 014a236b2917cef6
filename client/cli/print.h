/* All that the program says goes through here, since much of it was written by a compiler or by
 * another client, and a terminal must show it and not obey it. */
#pragma once

#include <stdio.h>

#include "client/lib/cupj.h"
#include "util/buffer.h"

enum exit_status {
    EXIT_DONE,
    EXIT_BAD_CODE,
    EXIT_USAGE,
    EXIT_SERVICE
};

/* A figure with its unit. It is returned by value, so that it can be an argument of print(). */
struct quantity {
    char text[32];
};

struct quantity quantity_of_bytes(double bytes);
struct quantity quantity_of_time(double milliseconds);

void print(FILE *stream, const char *format, ...) PRINTF_LIKE(2, 3);
/* Escapes line ends too, so that another user's text cannot pass for a line of its own. */
void print_line(FILE *stream, const char *format, ...) PRINTF_LIKE(2, 3);
/* One line on stderr. Returns false, so that a caller can say `return complain(...)`. */
bool complain(const char *format, ...) PRINTF_LIKE(1, 2);
/* `value` may be NULL. */
void print_help_row(const char *name, const char *value, const char *help);
void print_kernels(FILE *stream, const cupj_result *result, size_t image);
void print_json(const cupj_result *result);
enum exit_status exit_status_of(cupj_status failure);
/* Prints the log, and for a failure its cause and hint. Returns what the program should exit with.
 */
enum exit_status print_status(const cupj_result *result);

/* Returns the allocation, or exits if it failed. */
void *needed(void *allocation);
/* The caller frees the text. */
char *formatted(const char *format, ...) PRINTF_LIKE(1, 2);

/* A line on a terminal that shows that a long wait is not a hang. */
struct progress {
    const char *label;
    int64_t began_at;
    bool shown;
};

struct progress progress_begin(const char *label);
/* A cupj_progress, whose context is a struct progress. It never cancels. */
int progress_show(void *context, size_t done, size_t count);
/* The same as a bar, for many builds. */
void progress_show_bar(struct progress *progress, size_t done, size_t count);
/* Wipes the line. */
void progress_end(struct progress *progress);
