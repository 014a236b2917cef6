#include "client/base/stamper.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "client/base/filesystem.h"

#define SECOND_NS 1000000000

/* For the paths that the daemon only guesses at: of one file, and of the whole answer. */
#define GUESSED_FILE_BYTES MIB
#define GUESSED_BYTES (16 * MIB)

/* Wraps for a time centuries away, which then still tells one stamp from another. */
static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * SECOND_NS + (uint64_t)time.tv_nsec);
}

struct stamper stamper_new(struct error *error)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (struct stamper){.folder = AT_FDCWD, .now_ns = nanoseconds(now), .error = error};
}

static bool is_remote(struct stamper *stamper, const char *path, dev_t device)
{
    for (size_t i = 0; i < stamper->known_count; i++)
        if (stamper->known[i].device == device)
            return stamper->known[i].remote;
    bool remote = filesystem_is_remote(stamper->folder, path);
    if (stamper->known_count < COUNT(stamper->known)) {
        stamper->known[stamper->known_count].device = device;
        stamper->known[stamper->known_count++].remote = remote;
    }
    return remote;
}

static struct stamp stamp_of(const struct stamper *stamper, const struct stat *status, bool remote)
{
    if (!S_ISREG(status->st_mode))
        return (struct stamp){.kind = STAMP_ABSENT};
    bool whole_seconds = status->st_ctim.tv_nsec == 0;
    int64_t settled_ns = stamper->now_ns - file_youth_ns(status, remote);
    struct stamp stamp = {
        .kind = status->st_size > LIMIT_FILE_BYTES ? STAMP_TOO_LARGE : STAMP_FILE,
        .trust = whole_seconds ? TRUST_CONNECTION : TRUST_USER,
        .device = status->st_dev,
        .inode = status->st_ino,
        .size = (uint64_t)status->st_size,
        .mtime_ns = nanoseconds(status->st_mtim),
        .ctime_ns = nanoseconds(status->st_ctim),
    };
    if (stamp.ctime_ns > settled_ns)
        stamp.trust = TRUST_NONE;
    return stamp;
}

/* With no descriptor or memory left, the compiler must not be told that a file is unreadable. */
struct stamp stamper_failure(const struct stamper *stamper, const char *path, int cause)
{
    if (cause == ENOENT || cause == ENOTDIR || cause == ELOOP || cause == ENAMETOOLONG)
        return (struct stamp){.kind = STAMP_ABSENT};
    if (cause != EACCES && cause != EPERM && !stamper->is_guess)
        error_set(stamper->error, CODE_UNAVAILABLE, "cannot read %s for the daemon: %s", path,
                  strerror(cause));
    return (struct stamp){.kind = STAMP_UNREADABLE};
}

/* Appends the file to the contents, and corrects its stamp to what was read. */
static void read_contents(struct stamper *stamper, const char *path, int fd, bool remote,
                          struct stamp *stamp)
{
    struct buffer *contents = stamper->contents;
    size_t start = contents->size;
    /* One file past the limit goes, so that the daemon can name the limit. */
    if (start > LIMIT_SERVED_BYTES ||
        (stamper->is_guess && (stamp->size > GUESSED_FILE_BYTES || start > GUESSED_BYTES))) {
        *stamp = (struct stamp){.kind = STAMP_TOO_LARGE};
        return;
    }
    struct stat status;
    if (!buffer_read(contents, fd, LIMIT_FILE_BYTES) || fstat(fd, &status) != 0) {
        *stamp = errno == EFBIG ? (struct stamp){.kind = STAMP_TOO_LARGE}
                                : stamper_failure(stamper, path, errno);
        contents->size = start;
        return;
    }
    struct stamp after = stamp_of(stamper, &status, remote);
    stamp->size = contents->size - start;
    if (memcmp(stamp, &after, sizeof after) != 0)
        stamp->trust = TRUST_NONE;
}

static struct stamp take_opened(struct stamper *stamper, const char *path, bool remote)
{
    /* It may have become a FIFO or a terminal since the stat(). */
    int fd = openat(stamper->folder, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return stamper_failure(stamper, path, errno);
    struct stat status;
    struct stamp stamp = fstat(fd, &status) == 0 ? stamp_of(stamper, &status, remote)
                                                 : stamper_failure(stamper, path, errno);
    if (stamp.kind == STAMP_FILE && stamper->contents)
        read_contents(stamper, path, fd, remote, &stamp);
    close(fd);
    return stamp;
}

struct stamp stamper_take(struct stamper *stamper, const char *path)
{
    struct stat status;
    stamper->mode = 0;
    /* A compiler passes over a folder that it cannot search, as it does over one that is missing.
     */
    if (fstatat(stamper->folder, path, &status, 0) != 0)
        return stamper_failure(stamper, path, errno == EACCES || errno == EBADF ? ENOENT : errno);
    stamper->mode = status.st_mode;
    if (stamper->tells_folders && !*basename(path))
        return (struct stamp){STAMP_FILE, TRUST_USER, status.st_dev, status.st_ino, .size = 0};
    if (!S_ISREG(status.st_mode))
        return (struct stamp){.kind = STAMP_ABSENT};
    /* A network file system answers stat() from its cache, and asks its server only on open(). */
    bool remote = is_remote(stamper, path, status.st_dev);
    if (remote || stamper->contents)
        return take_opened(stamper, path, remote);
    return stamp_of(stamper, &status, remote);
}
