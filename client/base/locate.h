/* Finds the real NVRTC that a program would load. */
#pragma once

#include <limits.h>
#include <stdbool.h>

struct search {
    const char *soname; /* a glob: one major version, or any */
    char found[PATH_MAX];
};

/* Each of these sets `found` if it is empty and there is a match, and returns whether it is set. */

/* `folder` may be NULL. `below` is a glob for the folders in it to look in. */
bool locate_in(struct search *search, const char *folder, const char *below);
/* In a Python's site-packages. */
bool locate_wheel(struct search *search, const char *site);
/* In the virtual or conda environment that `program` is in the bin/ of. */
bool locate_beside(struct search *search, const char *program);
/* In the active Python environment, $LD_LIBRARY_PATH, and the usual places of a toolkit. */
bool locate_anywhere(struct search *search);
