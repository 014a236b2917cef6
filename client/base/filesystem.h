#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* Whether other machines may share the file system that holds `path`, which is relative to the
 * descriptor `folder` or to AT_FDCWD. True if that cannot be told. */
bool filesystem_is_remote(int folder, const char *path);
/* File times come from a coarse clock. For so long after its last change, a file could change again
 * and keep its times. */
int64_t file_youth_ns(const struct stat *status, bool remote);
/* Whether `path` is a folder of this user's, and not a link to one. */
bool folder_is_ours(const char *path);
/* Whether `path` is absolute, on this node, and open to new files of ours. It may be NULL. */
bool folder_is_usable(const char *path);
/* The current folder as NVRTC would record it, which is $PWD if that leads there through a link.
 * Returns `path`, or NULL if there is none. */
const char *folder_current(char path[PATH_MAX]);
