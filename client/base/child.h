/* Runs a program from within the user's process. */
#pragma once

#include "util/buffer.h"

/* Adds what the command prints on both streams to `output`. False, with errno set, if it cannot be
 * run, or with ETIMEDOUT if it has not ended in time and was killed. */
bool child_run(const char *const *command, int timeout_ms, struct buffer *output);
