#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

struct filesystem {
    bool is_remote;    /* other machines may share it; also if that cannot be told */
    bool is_image;     /* of a type that nobody can write to, such as squashfs */
    bool is_overlay;   /* its lower layers may be images */
    bool is_read_only; /* so it may be an image of any type */
};

/* The one that holds `path`, which is relative to the descriptor `folder` or to AT_FDCWD. */
struct filesystem filesystem_of(int folder, const char *path);

struct file_status {
    struct stat stat;
    uint64_t mount; /* a number that no other mount has had since boot; 0 before Linux 6.8 */
};

/* Like fstatat(), and for `path` "" like fstat() of `folder`. */
bool file_status_of(int folder, const char *path, struct file_status *status);
/* Sees to it that the next write to the file changes its times. False if that cannot be done. */
bool file_will_show_writes(int fd, struct filesystem filesystem, const struct stat *status);
/* Whether `path` is a folder of this user's, and not a link to one. */
bool folder_is_ours(const char *path);
/* Whether `path` is absolute, on this node, and open to new files of ours. It may be NULL. */
bool folder_is_usable(const char *path);
/* The current folder as NVRTC would record it, which is $PWD if that leads there through a link.
 * Returns `path`, or NULL if there is none. */
const char *folder_current(char path[PATH_MAX]);
