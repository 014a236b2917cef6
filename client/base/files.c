#include "client/base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#include "util/buffer.h"

struct file_status {
    struct stat stat;
    uint64_t mount; /* a number that no other mount has had since boot; 0 before Linux 6.8 */
};

static const uint32_t remote_types[] = {
    0x00006969, /* NFS */
    0x0BD00BD0, /* Lustre */
    0x47504653, /* GPFS */
    0x19830326, /* BeeGFS */
    0x00C36400, /* Ceph */
    0x18031977, /* Weka */
    0xAAD7AAEA, /* PanFS */
    0x20030528, /* OrangeFS */
    0x01161970, /* GFS2 */
    0x7461636F, /* OCFS2 */
    0x5346414F, /* OpenAFS */
    0x6B414653, /* kAFS */
    0xFF534D42, /* CIFS */
    0xFE534D42, /* SMB2 */
    0x01021997, /* 9P */
    0x65735546, /* FUSE, which may be anything */
};

static const uint32_t image_types[] = {
    0x73717368, /* squashfs */
    0xE0F5E1E2, /* EROFS */
    0x28CD3D45, /* cramfs */
    0x00009660, /* ISO 9660 */
};

#define OVERLAY_TYPE 0x794C7630

/* Newer than the oldest headers that cupj is built with. */
#define WANT_UNIQUE_MOUNT 0x4000U /* STATX_MNT_ID_UNIQUE */
#define MOUNT_OFFSET 0x90         /* of stx_mnt_id */

static bool is_among(uint32_t type, const uint32_t *types, size_t count)
{
    while (count && types[count - 1] != type)
        count--;
    return count > 0;
}

struct filesystem filesystem_of(int folder, const char *path)
{
    struct statfs found;
    int fd = openat(folder, path, O_PATH | O_CLOEXEC);
    bool known = fd >= 0 && fstatfs(fd, &found) == 0;
    if (fd >= 0)
        close(fd);
    if (!known)
        return (struct filesystem){.is_remote = true};
    uint32_t type = (uint32_t)found.f_type;
    return (struct filesystem){.is_remote = is_among(type, remote_types, COUNT(remote_types)),
                               .is_image = is_among(type, image_types, COUNT(image_types)),
                               .is_overlay = type == OVERLAY_TYPE,
                               .is_read_only = found.f_flags & ST_RDONLY};
}

static struct timespec time_of(struct statx_timestamp time)
{
    return (struct timespec){time.tv_sec, time.tv_nsec};
}

/* Like fstatat(), and for `path` "" like fstat() of `folder`. */
static bool file_status_of(int folder, const char *path, struct file_status *status)
{
    struct statx found;
    int flags = *path ? 0 : AT_EMPTY_PATH;
    *status = (struct file_status){0};
    /* Older container runtimes forbid the call. */
    if (statx(folder, path, flags, STATX_BASIC_STATS | WANT_UNIQUE_MOUNT, &found) != 0)
        return errno == EPERM && fstatat(folder, path, &status->stat, flags) == 0;
    status->stat = (struct stat){.st_dev = makedev(found.stx_dev_major, found.stx_dev_minor),
                                 .st_ino = found.stx_ino,
                                 .st_mode = found.stx_mode,
                                 .st_size = (off_t)found.stx_size,
                                 .st_mtim = time_of(found.stx_mtime),
                                 .st_ctim = time_of(found.stx_ctime)};
    if (found.stx_mask & WANT_UNIQUE_MOUNT)
        memcpy(&status->mount, (char *)&found + MOUNT_OFFSET, sizeof status->mount);
    return true;
}

/* Sees to it that the next write to the file changes its times. False if that cannot be done. A
 * write through mmap() changes the times only if it finds its page clean, so dirty pages are
 * written back. FIEMAP does that without a journal's commit, also under an overlay. It fails just
 * where pages are never cleaned, as in tmpfs. Under an overlay, whole seconds tell an image's file
 * from one of those. */
static bool file_will_show_writes(int fd, struct filesystem filesystem, const struct stat *status)
{
    if (filesystem.is_image || (filesystem.is_overlay && status->st_ctim.tv_nsec == 0))
        return true;
    if (filesystem.is_remote)
        return fdatasync(fd) == 0;
    struct fiemap map = {.fm_length = 1, .fm_flags = FIEMAP_FLAG_SYNC};
    return ioctl(fd, FS_IOC_FIEMAP, &map) == 0;
}

bool folder_is_ours(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

bool folder_is_usable(const char *path)
{
    struct stat status;
    return path && path[0] == '/' && stat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
           access(path, W_OK | X_OK) == 0 && !filesystem_of(AT_FDCWD, path).is_remote;
}

const char *folder_current(char path[PATH_MAX])
{
    if (!getcwd(path, PATH_MAX))
        return NULL;
    const char *named = secure_getenv("PWD");
    struct stat here, there;
    if (named && named[0] == '/' && strcmp(named, path) != 0 && strlen(named) < PATH_MAX &&
        stat(named, &there) == 0 && stat(".", &here) == 0 && here.st_dev == there.st_dev &&
        here.st_ino == there.st_ino)
        memcpy(path, named, strlen(named) + 1);
    return path;
}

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

static struct filesystem filesystem_at(struct stamper *stamper, const char *path, dev_t device)
{
    for (size_t i = 0; i < stamper->known_count; i++)
        if (stamper->known[i].device == device)
            return stamper->known[i].filesystem;
    struct filesystem filesystem = filesystem_of(stamper->folder, path);
    if (stamper->known_count < COUNT(stamper->known)) {
        stamper->known[stamper->known_count].device = device;
        stamper->known[stamper->known_count++].filesystem = filesystem;
    }
    return filesystem;
}

/* Images reuse device numbers and keep their times, so the next one may repeat all that stat() says
 * of this file. EROFS has one time for both. */
static bool may_be_in_an_image(const struct stat *status, struct filesystem filesystem)
{
    return status->st_ctim.tv_nsec == 0 || filesystem.is_read_only ||
           (filesystem.is_overlay && nanoseconds(status->st_ctim) == nanoseconds(status->st_mtim));
}

static enum stamp_trust trust_in(const struct stamper *stamper, const struct file_status *status,
                                 struct filesystem filesystem)
{
    /* File times come from a coarse clock, or from another machine's. For so long after its last
     * change, a file could change again and keep them. */
    bool is_rough = status->stat.st_ctim.tv_nsec == 0 || filesystem.is_remote;
    int64_t youth_ns = is_rough ? 2L * SECOND_NS : SECOND_NS / 10;
    if (nanoseconds(status->stat.st_ctim) > stamper->now_ns - youth_ns)
        return TRUST_NONE;
    return status->mount || !may_be_in_an_image(&status->stat, filesystem) ? TRUST_TENANT
                                                                           : TRUST_CONNECTION;
}

static struct stamp stamp_of(const struct stamper *stamper, const struct file_status *status,
                             struct filesystem filesystem)
{
    const struct stat *file = &status->stat;
    if (!S_ISREG(file->st_mode))
        return (struct stamp){.kind = STAMP_ABSENT};
    /* The daemon only compares this time with others, so it can tell the mount too. */
    uint64_t change[] = {(uint64_t)nanoseconds(file->st_ctim), status->mount};
    return (struct stamp){
        .kind = file->st_size > LIMIT_FILE_BYTES && !stamper->sums ? STAMP_TOO_LARGE : STAMP_FILE,
        .trust = trust_in(stamper, status, filesystem),
        .device = file->st_dev,
        .inode = file->st_ino,
        .size = (uint64_t)file->st_size,
        .mtime_ns = nanoseconds(file->st_mtim),
        .ctime_ns = (int64_t)checksum_of((struct bytes){(const char *)change, sizeof change}).low,
    };
}

/* With no descriptor or memory left, the compiler must not be told that a file is unreadable. */
struct stamp stamper_failure(const struct stamper *stamper, const char *path, int cause)
{
    if (cause == ENOENT || cause == ENOTDIR)
        return (struct stamp){.kind = STAMP_ABSENT};
    bool is_the_paths =
        cause == EACCES || cause == EPERM || cause == ELOOP || cause == ENAMETOOLONG;
    if (!is_the_paths && !stamper->is_guess)
        error_set(stamper->error, CODE_UNAVAILABLE, "cannot read %s for the daemon: %s", path,
                  strerror(cause));
    return (struct stamp){.kind = STAMP_UNREADABLE};
}

static bool add_content(const struct stamper *stamper, int fd)
{
    struct checksum checksum;
    if (!stamper->sums)
        return buffer_read(stamper->contents, fd, LIMIT_FILE_BYTES);
    if (!checksum_file(fd, &checksum))
        return false;
    buffer_add(stamper->contents, &checksum, sizeof checksum);
    return true;
}

/* Appends the file to the contents, and corrects its stamp to what was read. */
static void read_contents(struct stamper *stamper, const char *path, int fd,
                          struct filesystem filesystem, struct stamp *stamp)
{
    struct buffer *contents = stamper->contents;
    size_t start = contents->size;
    struct file_status status;
    if (!add_content(stamper, fd) || !file_status_of(fd, "", &status)) {
        *stamp = errno == EFBIG ? (struct stamp){.kind = STAMP_TOO_LARGE}
                                : stamper_failure(stamper, path, errno);
        contents->size = start;
        return;
    }
    struct stamp after = stamp_of(stamper, &status, filesystem);
    if (!stamper->sums)
        stamp->size = contents->size - start;
    if (memcmp(stamp, &after, sizeof after) != 0)
        stamp->trust = TRUST_NONE;
}

/* One file past the limit goes, so that the daemon can name the limit. */
static bool has_room(const struct stamper *stamper, size_t size)
{
    size_t used = stamper->contents->size;
    return used <= LIMIT_SERVED_BYTES &&
           !(stamper->is_guess && (size > GUESSED_FILE_BYTES || used > GUESSED_BYTES));
}

static struct stamp take_opened(struct stamper *stamper, const char *path,
                                struct filesystem filesystem)
{
    /* It may have become a FIFO or a terminal since the stat(). */
    int fd = openat(stamper->folder, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return stamper_failure(stamper, path, errno);
    struct file_status status;
    struct stamp stamp = file_status_of(fd, "", &status) ? stamp_of(stamper, &status, filesystem)
                                                         : stamper_failure(stamper, path, errno);
    if (stamp.kind == STAMP_FILE && stamper->contents) {
        if (!has_room(stamper, stamp.size))
            stamp = (struct stamp){.kind = STAMP_TOO_LARGE};
        if (stamp.trust != TRUST_NONE && !file_will_show_writes(fd, filesystem, &status.stat))
            stamp.trust = TRUST_NONE;
        if (stamp.kind == STAMP_FILE)
            read_contents(stamper, path, fd, filesystem, &stamp);
    }
    close(fd);
    return stamp;
}

struct stamp stamper_take(struct stamper *stamper, const char *path)
{
    struct file_status status;
    const struct stat *file = &status.stat;
    stamper->mode = 0;
    /* A compiler passes over a folder that it cannot search, as it does over one that is missing.
     */
    if (!*path || !file_status_of(stamper->folder, path, &status))
        return stamper_failure(stamper, path,
                               !*path || errno == EACCES || errno == EBADF ? ENOENT : errno);
    stamper->mode = file->st_mode;
    if (stamper->tells_folders && !*basename(path))
        return (struct stamp){STAMP_FILE, TRUST_TENANT, file->st_dev, file->st_ino, .size = 0};
    if (!S_ISREG(file->st_mode))
        return (struct stamp){.kind = S_ISDIR(file->st_mode) ? STAMP_ABSENT : STAMP_UNREADABLE};
    /* A network file system answers stat() from its cache, and asks its server only on open(). */
    struct filesystem filesystem = filesystem_at(stamper, path, file->st_dev);
    if (filesystem.is_remote || stamper->contents)
        return take_opened(stamper, path, filesystem);
    return stamp_of(stamper, &status, filesystem);
}
