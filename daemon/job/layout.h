/* Finds the pieces of a toolkit in the layouts of NVIDIA's installer, conda and pip. */
#pragma once

#include "daemon/base/strings.h"

/* A piece that is missing is NULL. */
struct layout {
    const char *nvrtc, *builtins, *nvjitlink, *nvfatbin, *runtime;
    struct strings includes;
};

/* `root` is a folder, or the file of an NVRTC that is to be used alone. False if it has no NVRTC,
 * with errno ENOENT, or if it cannot be read, with the cause. */
bool layout_find(struct layout *layout, const char *root, struct arena *arena);
/* The root of the toolkit that this machine's user would expect, or NULL. */
const char *layout_usual_root(struct arena *arena);
