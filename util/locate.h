/* Finds the files of a CUDA toolkit, in the layouts of NVIDIA's installer, conda and pip. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Sets `path` to the last match of the glob `pattern` in `folder`, which is the newest version.
 * False if there is none, with errno ENOENT, or if a folder cannot be read, with the cause. */
bool locate_newest(const char *folder, const char *pattern, char path[PATH_MAX]);
/* `root` is a toolkit, a Python environment, or the library itself. Fails likewise. */
bool locate_nvrtc(const char *root, char path[PATH_MAX]);
