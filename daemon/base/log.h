/* The daemon's log is its stderr. In the journal a line has a priority; anywhere else it begins
 * with "cupjd: ". */
#pragma once

#include <syslog.h>

#include "util/buffer.h"

/* Writes one line. Whatever the arguments hold, it stays one line of plain text. If stderr takes
 * nothing for a quarter of a second, later lines are dropped until it does. */
void log_at(int priority, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_line(...) log_at(LOG_INFO, __VA_ARGS__)
/* Something has failed, and the daemon goes on. */
#define log_warning(...) log_at(LOG_WARNING, __VA_ARGS__)
/* The daemon cannot go on. */
#define log_error(...) log_at(LOG_ERR, __VA_ARGS__)

/* The last of the lines that had the most urgent priority, without its prefix. */
const char *log_worst(void);
