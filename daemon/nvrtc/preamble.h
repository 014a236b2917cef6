/* The directives that a source opens with, which are what a precompiled header can stand for. */
#pragma once

#include "daemon/base/arena.h"

enum {
    MOST_STOPS = 32
};

struct preamble {
    struct bytes text; /* the directives alone, and blank lines before an #if */
    /* The lengths at which it may be cut: after an #include, and outside any #if. The last is the
     * whole. */
    size_t stops[MOST_STOPS];
    size_t stop_count;
};

/* It ends early at whatever is not plainly harmless. */
struct preamble preamble_of(struct bytes source, struct arena *arena);
