/* A set of names, as their sorted hashes. It may claim a name that it lacks, but that is all. */
#pragma once

#include "util/buffer.h"

enum {
    LONGEST_NAME = 255 /* that a worker lists for a precompiled header */
};

void name_set_add(struct buffer *set, struct bytes name);
/* Call it after adding and before asking. */
void name_set_sort(struct buffer *set);
bool name_set_has(struct bytes set, struct bytes name);
