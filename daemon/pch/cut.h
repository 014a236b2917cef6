/* A preamble, cut for one precompiled header: the pieces up to a stop, less the macros that move
 * behind the header.
 *
 * A macro can move if the preprocessor never looks its name up on the way to the stop, since it
 * then does the same whether the macro is defined or not.
 *
 * Declarations go into a made-up header, with a #line, since NVRTC precompiles a source only up to
 * its first declaration. */
#pragma once

#include "daemon/pch/preamble.h"

struct cut {
    const struct preamble *preamble;
    const struct stop *stop;
    bool moved[MOST_PIECES];
};

/* Moves each piece of macros unless stays() says so of one of its names. */
struct cut cut_at(const struct preamble *preamble, const struct stop *stop,
                  bool (*stays)(const void *context, const char *name), const void *context);
/* Of the macros that stay, and of their places among the other pieces. */
struct digest cut_key(const struct cut *cut);
struct strings cut_moved_names(const struct cut *cut, struct arena *arena);

/* The job that precompiles it. */
struct job *cut_maker_job(const struct cut *cut, const struct job *compile);
/* The same compile, with the shortcut to a header that has logged `log`. */
struct job *cut_user_job(const struct cut *cut, const struct job *compile, struct bytes log);
