/* What each kind of call that a compiler makes means for its result. All but observe_opened() and
 * observe_made() come before the call. None changes errno. A path starts at the descriptor
 * `folder`, or at AT_FDCWD. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "client/preload/tools/notes.h"

void observe(enum probe probe, int folder, const char *path);
void observe_status(int folder, const char *path, bool follows_link);
void observe_real_path(const char *path);
void observe_variable(const char *name);
/* It is written, made or removed. */
void observe_change(int folder, const char *path);

void observe_opening(int folder, const char *path, bool writes);
/* `fd` is -1 if the call failed. */
void observe_opened(const char *path, bool writes, int fd);
/* By mkstemp() or its like. `fd` is -1 if the call failed. */
void observe_made(const char *path, int fd);
/* `stream` may be NULL. */
void observe_closing(int fd, FILE *stream);

/* The call is one that no probe can stand for. `why` begins with "it". */
void observe_refusal(const char *why);
