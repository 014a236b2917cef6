/* What the libFuzzer targets share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/memory.h"

/* assert(), whatever NDEBUG says. */
#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : (fprintf(stderr, "ERROR: does not hold: %s\n", #condition), abort()))

int LLVMFuzzerTestOneInput(const char *data, size_t size);

/* Reads every byte, so that the sanitizer sees any that is out of bounds. */
static inline void touch(struct bytes bytes)
{
    free(blob_new(bytes.size ? bytes : bytes_of("")));
}

static inline void touch_text(const char *text)
{
    touch(bytes_of(text));
}

/* A copy that may be written to. It has an allocation of its own, so that its end is guarded. */
static inline char *guarded_copy(struct arena *arena, struct bytes bytes)
{
    struct blob *copy = blob_new(bytes);
    arena_own(arena, free, copy);
    return copy->data;
}
