/* Takes the stamps of files, and their contents, with this process's permissions and view. */
#pragma once

#include <sys/types.h>

#include "client/base/filesystem.h"
#include "proto/error.h"
#include "proto/stamp.h"
#include "util/checksum.h"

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
