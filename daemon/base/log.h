#pragma once

#include "proto/buffer.h"

/* Writes one line to stderr. Whatever the arguments hold, it stays one line of plain text. If
 * stderr takes nothing for a quarter of a second, later lines are dropped until it does. */
void log_line(const char *format, ...) PRINTF_LIKE(1, 2);
