/* Small stand-ins for the standard headers, which NVRTC lacks.  */
#pragma once

#include "util/buffer.h"

/* What the stand-ins are written with. They give what glibc and libstdc++ give on x86-64 Linux, as
 * far as nvcc lets device code use it. */

/* A toolkit may lack it, and a user may bring one along, as CuPy does. */
#define HAS_CUDA_STD "__has_include(<cuda/std/cstdint>)"
/* The user's macro: cuda/std's int64_t and numeric_limits take the place of the platform's. */
#define CUDA_STD_TYPES "CUPJ_CUDA_STD_TYPES"
/* <stdint.h> defines this macro if it gave the platform's 64-bit types. */
#define INT64_IS_LONG "__CUPJ_LONG64"
/* <cmath> defines this one. */
#define HAS_INFINITY "__CUPJ_INFINITY"

#define DEFINE(name, value) "#ifndef " name "\n#define " name " " value "\n#endif\n"
#define REDEFINE(name, value) "#undef " name "\n#define " name " " value "\n"
#define IN_STD(text) "namespace std { " text " }\n"
/* cuda/std defines the C library's macros without looking, so its header has to come first. */
#define AFTER_CUDA_STD(name) "#if " HAS_CUDA_STD "\n#include <cuda/std/" name ">\n#endif\n"

struct standin {
    const char *name;
    const char *text;                  /* or NULL. An @ in it stands for the name */
    void (*write)(struct buffer *out); /* adds the rest; or NULL */
    bool repeatable;                   /* each #include of it counts */
};

/* Each ends with a row of zeros. Their order is in every key. */
extern const struct standin standins_c[], standins_cxx[];

/* Adds `pattern` once for each of `words`, which have blanks between them, with the word for @. */
void text_add_each(struct buffer *out, const char *words, const char *pattern);

/* Calls add() with each one's name and text, which are valid only during the call. */
void standins_each(void (*add)(const char *name, const char *text));
/* Mends the few of the toolkit's headers that would clash with a stand-in, or that NVRTC could not
 * read. `content` is the worker's copy, and every line stays where it is. */
void standins_reconcile(const char *file_name, struct buffer *content);
