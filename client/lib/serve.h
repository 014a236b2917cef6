/* Answers the daemon's asks for files, with this process's permissions and view. */
#pragma once

#include "client/lib/status.h"
#include "proto/message.h"

/* Relative paths start at `cwd`, or at the current folder if that is NULL. The caller owns
 * `encoded`, which is marked as failed if memory ran out. */
bool serve_ask(const struct message *message, const char *cwd, struct buffer *encoded,
               struct error *error);
