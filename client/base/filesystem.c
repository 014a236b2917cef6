#include "client/base/filesystem.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "proto/buffer.h"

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

bool filesystem_is_remote(int folder, const char *path)
{
    int fd = openat(folder, path, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return true;
    struct statfs filesystem;
    bool remote = fstatfs(fd, &filesystem) != 0;
    close(fd);
    for (size_t i = 0; i < COUNT(remote_types) && !remote; i++)
        remote = (uint32_t)filesystem.f_type == remote_types[i];
    return remote;
}

int64_t file_youth_ns(const struct stat *status, bool remote)
{
    /* Whole seconds, or another machine's clock. */
    bool rough = status->st_ctim.tv_nsec == 0 || remote;
    return rough ? 2000000000 : 100000000;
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
           access(path, W_OK | X_OK) == 0 && !filesystem_is_remote(AT_FDCWD, path);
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
