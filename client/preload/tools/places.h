/* Where a command's files lie, such as the folder of /tmp/tmpx81kq2ab/kernel.cu.
 *
 * In the key, the probes and the logs, a placeholder stands for each place, so that a run elsewhere
 * finds the result. A place that reaches the result in a way that a hit cannot repeat ties the
 * result to it. */
#pragma once

#include "util/buffer.h"

enum place {
    /* These get a placeholder wherever they are a path, or a path's start. */
    PLACE_SOURCE,      /* as it was given */
    PLACE_REAL_SOURCE, /* without links */
    PLACE_OUTPUT,
    PLACE_TEMPORARY_PATH, /* how the paths of nvcc's own files start; only for stages.h */
    PLACE_TEMPORARY_NAME,
    PLACE_FOLDER, /* the source's */
    PLACE_REAL_FOLDER,
    PLACE_RANDOM, /* the first of the options' paths that end in a random name */
    /* These do not. */
    PLACE_NAME = PLACE_RANDOM + 8, /* the source's */
    PLACE_CWD,                     /* as $PWD spells it */
    PLACE_REAL_CWD,
    PLACE_OUTPUT_NAME, /* its path from the current folder, if it lies there */
    PLACE_COUNT,
    PLACE_TIMES = PLACE_COUNT /* no place: when the files were written that the code names */
};

typedef uint32_t place_set;
#define AT(place) ((place_set)1 << (place))
#define AT_ALL (AT(PLACE_TIMES + 1) - 1)
#define AT_SOURCE                                                                                  \
    (AT(PLACE_SOURCE) | AT(PLACE_REAL_SOURCE) | AT(PLACE_FOLDER) | AT(PLACE_REAL_FOLDER) |         \
     AT(PLACE_NAME))
#define AT_INPUTS ((AT(PLACE_NAME + 1) - 1) & ~AT(PLACE_OUTPUT))

/* An empty item is not left out of the key. A folder has no slash at its end. */
struct places {
    struct bytes items[PLACE_COUNT];
};

/* Whether all programs spell the path as it is. Code and nvcc's own files escape what is not ASCII,
 * and a dependency file a blank. */
bool path_is_spelled_alike(struct bytes path, bool in_code, bool in_dependencies);
/* The start of `path`, up to the end of its last random name. It may be empty. */
struct bytes path_random_start(const char *path, const char *cwd);
/* Whether `path` is `folder` or lies in it. */
bool path_is_within(const char *path, struct bytes folder);

/* These give those that the text has, in any position. They do not look for the current folder.
 * Only code is searched for the output. */
place_set places_in_text(const struct places *places, struct bytes text);
place_set places_in_code(const struct places *places, struct bytes code);
/* A text that has the source's name may have its folder in another spelling. */
static inline place_set places_widen(place_set found)
{
    return found & AT(PLACE_NAME) ? found | AT_SOURCE : found;
}

/* Appends those in the set. */
void places_spell(const struct places *places, place_set set, struct buffer *out);

/* The longest place that `path` is or lies in; or -1. */
int places_find(const struct places *places, const char *path);
void places_add_placeholder(enum place place, struct buffer *out);
/* These append their text with placeholders, and return the places that it still has. */
place_set places_mask_path(const struct places *places, const char *path, struct buffer *out);
/* It leaves the output alone, whose name may be just a word. */
place_set places_mask_text(const struct places *places, struct bytes text, struct buffer *out);
void places_unmask(const struct places *places, struct bytes text, struct buffer *out);
