#include "client/base/filesystem.h"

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
#include <unistd.h>

#include "util/buffer.h"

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

bool file_status_of(int folder, const char *path, struct file_status *status)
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

/* A write through mmap() changes the times only if it finds its page clean, so dirty pages are
 * written back. FIEMAP does that without a journal's commit, also under an overlay. It fails just
 * where pages are never cleaned, as in tmpfs. Under an overlay, whole seconds tell an image's file
 * from one of those. */
bool file_will_show_writes(int fd, struct filesystem filesystem, const struct stat *status)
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
