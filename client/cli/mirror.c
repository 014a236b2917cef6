#include "client/cli/mirror.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "client/cli/launch.h"
#include "client/cli/print.h"
#include "proto/protocol.h"

static void link_as(const char *target, const char *folder, const char *name)
{
    char *path = formatted("%s/%s", folder, name);
    if (symlink(target, path) != 0 && errno != EEXIST)
        complain("cannot make %s: %m", path);
    free(path);
}

/* Links each entry of `real` into `mirror`, but for those that start with `except`. */
static void link_entries(const char *real, const char *mirror, const char *except)
{
    DIR *folder = opendir(real);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        if (entry->d_name[0] == '.' || text_starts_with(entry->d_name, except))
            continue;
        char *target = formatted("%s/%s", real, entry->d_name);
        link_as(target, mirror, entry->d_name);
        free(target);
    }
    if (folder)
        closedir(folder);
}

static struct buffer content_of(const char *path)
{
    struct buffer content = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        buffer_read(&content, fd, 64 * MIB);
        close(fd);
    }
    return content;
}

/* By renaming, since other processes may have the old one mapped. */
static bool copy_if_changed(const char *from, const char *to)
{
    struct buffer wanted = content_of(from), present = content_of(to);
    bool same = wanted.size && bytes_equal(buffer_bytes(&wanted), buffer_bytes(&present));
    char *temporary = formatted("%s.XXXXXX", to);
    int fd = same ? -1 : mkostemp(temporary, O_CLOEXEC);
    if (fd >= 0) {
        same = write(fd, wanted.data, wanted.size) == (ssize_t)wanted.size &&
               rename(temporary, to) == 0;
        close(fd);
        unlink(temporary);
    }
    free(temporary);
    buffer_free(&wanted);
    buffer_free(&present);
    return same;
}

static char *above(const char *path)
{
    return formatted("%.*s", (int)(basename(path) - path) - (basename(path) > path), path);
}

bool mirror_toolkit(const char *nvrtc, const char *dropin, char copy[PATH_MAX])
{
    char cache[PATH_MAX];
    struct statvfs volume;
    if (!launch_cache_folder(cache) || strpbrk(cache, " :") || statvfs(cache, &volume) != 0 ||
        volume.f_flag & ST_NOEXEC)
        return false;
    char *libraries = above(nvrtc), *root = above(libraries), *installed = above(dropin);
    char *both = formatted("%s:%s", nvrtc, dropin);
    char *mirror = formatted("%s/toolkit-%016lx", cache, bytes_checksum(bytes_of(both)));
    char *mirrored_libraries = formatted("%s/%s", mirror, basename(libraries));
    char *libcupj = formatted("%s/../libcupj.so.1", installed);
    snprintf(copy, PATH_MAX, "%s/%s", mirrored_libraries, basename(dropin));

    mkdir(mirror, 0700);
    mkdir(mirrored_libraries, 0700);
    bool copied = copy_if_changed(dropin, copy);
    if (copied) {
        link_as(libcupj, mirrored_libraries, "libcupj.so.1");
        link_as(basename(dropin), mirrored_libraries, "libnvrtc.so");
        link_entries(libraries, mirrored_libraries, "libnvrtc.so");
        link_entries(root, mirror, "/");
    }
    char *const texts[] = {libraries, root, installed, both, mirror, mirrored_libraries, libcupj};
    for (size_t i = 0; i < COUNT(texts); i++)
        free(texts[i]);
    return copied;
}
