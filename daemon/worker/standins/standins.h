/* Small stand-ins for the standard headers, which NVRTC lacks. Their text is in standins/. */
#pragma once

#include "util/buffer.h"

/* Calls add() with each one's name and text, which are valid only during the call. */
void standins_each(void (*add)(const char *name, const char *text));
/* Mends the few of the toolkit's headers that would clash with a stand-in, or that NVRTC could not
 * read. `content` is the worker's copy, and every line stays where it is. */
void standins_reconcile(const char *file_name, struct buffer *content);
