/* Finds a real NVRTC where no program has loaded one: for --nvrtc, for warm, and behind a drop-in
 * that has its name. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#define ANY_NVRTC "libnvrtc.so.1[2-9]"

struct search {
    const char *soname; /* a glob: one major version, or any */
    char found[PATH_MAX];
};

/* Each of these sets `found` if it is empty and there is a match, and returns whether it is set. */

/* `named` is the library, or a toolkit or environment that has it. */
bool locate_named(struct search *search, const char *named);
/* In the virtual or conda environment that `program` is in the bin/ of. */
bool locate_beside(struct search *search, const char *program);
/* In the active Python environment, $LD_LIBRARY_PATH, and the usual places of a toolkit. */
bool locate_anywhere(struct search *search);
