#pragma once

#include "proto/buffer.h"

/* Writes one line to stderr. Whatever the arguments hold, it stays one line of plain text. */
void log_line(const char *format, ...) PRINTF_LIKE(1, 2);
