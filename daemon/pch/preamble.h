/* What a compile opens with, up to its source's last #include: the part that a precompiled header
 * can stand for. It is a row of pieces, and the -D options are the first of them. */
#pragma once

#include "daemon/job/job.h"

enum {
    MOST_PIECES = 256,
    MOST_STOPS = 32
};

enum piece_kind {
    PIECE_OPTION,     /* a -D */
    PIECE_MACROS,     /* a #define or an #undef, or an #ifdef with only those in it */
    PIECE_DIRECTIVES, /* an #include, or any other #if */
    PIECE_DECLARATIONS
};

struct piece {
    enum piece_kind kind;
    struct bytes text;    /* whole lines; of an option, NAME=VALUE */
    size_t line;          /* 0 if it means the same on any line */
    struct strings names; /* the macros that it defines or tests */

    /* Of declarations. */
    struct strings plain_words;    /* in a header, none of these may be a macro */
    struct strings trusted_macros; /* those of NVRTC's own that they use after an #include */
    bool names_source;             /* they have to be compiled under the source's name */
    bool may_be_static; /* a header above may have declared a function of theirs static */

    struct digest digest;
};

/* A place to cut it: after an #include, and outside any #if. */
struct stop {
    size_t piece_count;
    size_t offset, line; /* where the rest of the source begins */
};

struct preamble {
    struct strings options; /* those that are not pieces */
    struct piece *pieces;
    size_t piece_count;
    struct stop stops[MOST_STOPS];
    size_t stop_count;
    /* What ended it before the last #include, such as "a #pragma"; or NULL. */
    const char *obstacle;
    size_t obstacle_line;
};

/* It lives in the job's arena. */
struct preamble preamble_of(const struct job *job);

static inline bool piece_is_macro(const struct piece *piece)
{
    return piece->kind == PIECE_OPTION || piece->kind == PIECE_MACROS;
}
