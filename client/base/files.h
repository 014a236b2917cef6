/* What this process sees of files: their file systems, stamps and contents. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "proto/protocol.h"
#include "util/checksum.h"

struct filesystem {
    bool is_remote;    /* other machines may share it; also if that cannot be told */
    bool is_image;     /* of a type that nobody can write to, such as squashfs */
    bool is_overlay;   /* its lower layers may be images */
    bool is_read_only; /* so it may be an image of any type */
};

/* The one that holds `path`, which is relative to the descriptor `folder` or to AT_FDCWD. */
struct filesystem filesystem_of(int folder, const char *path);

/* Whether `path` is a folder of this user's, and not a link to one. */
bool folder_is_ours(const char *path);
/* Whether `path` is absolute, on this node, and open to new files of ours. It may be NULL. */
bool folder_is_usable(const char *path);
/* The current folder as NVRTC would record it, which is $PWD if that leads there through a link.
 * Returns `path`, or NULL if there is none. */
const char *folder_current(char path[PATH_MAX]);

/* Takes the stamps of files, and their contents, with this process's permissions and view. */
struct stamper {
    /* The caller may set these before any path. */
    int folder;              /* where relative paths start */
    struct buffer *contents; /* which files are appended to; NULL if only stamps are wanted */
    bool sums;               /* a file's checksum stands for its content, whatever its size */
    bool tells_folders;      /* if a path ends in a slash */
    bool is_guess;           /* the daemon asks again if it needs a path that is passed over */

    mode_t mode;         /* of what the last path led to, or 0 */
    struct error *error; /* set once this process, and not a file, is at fault */

    int64_t now_ns; /* from before any stat(), so that no file seems older than it is */
    struct {
        dev_t device;
        struct filesystem filesystem;
    } known[16];
    size_t known_count;
};

struct stamper stamper_new(struct error *error);
/* Only a stamp that comes with contents has its final trust, which may be less. So a stamp stands
 * for a content only once it has been seen together with that. */
struct stamp stamper_take(struct stamper *stamper, const char *path);
/* The stamp of a path for which a call failed with the errno `cause`. */
struct stamp stamper_failure(const struct stamper *stamper, const char *path, int cause);
