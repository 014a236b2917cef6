/* A growing list of strings that others own, in an arena. */
#pragma once

#include "daemon/base/arena.h"

/* Zero is empty. */
struct strings {
    const char **items;
    size_t count, capacity;
};

void strings_add(struct strings *strings, struct arena *arena, const char *text);
bool strings_have(const struct strings *strings, const char *text);
/* One of `wanted` that `strings` does not have, or NULL. */
const char *strings_lacking(const struct strings *strings, const struct strings *wanted);
