/* Searches compiled code for a text that must not have reached it. */
#pragma once

#include "proto/buffer.h"

/* Whether `code` has `text`, in narrow or wide characters. True if memory runs out. */
bool code_shows(struct bytes code, struct bytes text);
