/* Tells which of a sequence of stamps are of one file, as links to it are. */
#pragma once

#include <stddef.h>

#include "proto/stamp.h"

/* Zero is empty. */
struct aliases {
    struct alias *slots;
    size_t capacity, count;
};

void aliases_free(struct aliases *aliases);
/* Makes room for `count` files in all. */
void aliases_reserve(struct aliases *aliases, size_t count);
/* The index under which this file was first noted, which is `index` if that is now. */
uint32_t aliases_note(struct aliases *aliases, const struct stamp *stamp, uint32_t index);
