#include "util/locate.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "util/buffer.h"

/* Conda's lib/ holds links into targets/, and its include/ holds everything but CUDA. */
static const char *const library_folders[] = {"lib64",
                                              "targets/*-linux/lib",
                                              "lib",
                                              "cu1?/lib",
                                              "cuda_nvrtc/lib",
                                              "nvidia/*/lib",
                                              "lib/python3*/site-packages/nvidia/*/lib",
                                              "."};

/* glob() gives its callback no context. */
static int obstacle;

static int note_obstacle(const char *path, int cause)
{
    (void)path;
    if (cause != ENOTDIR && cause != ENOENT)
        obstacle = cause;
    return 0;
}

bool locate_newest(const char *folder, const char *pattern, char path[PATH_MAX])
{
    struct buffer escaped = {0};
    for (const char *c = folder; *c; c++)
        buffer_printf(&escaped, strchr("*?[\\", *c) ? "\\%c" : "%c", *c);
    buffer_printf(&escaped, "/%s", pattern);
    glob_t matches = {0};
    obstacle = ENOENT;
    bool found = glob(buffer_text(&escaped), 0, note_obstacle, &matches) == 0;
    if (found)
        snprintf(path, PATH_MAX, "%s", matches.gl_pathv[matches.gl_pathc - 1]);
    globfree(&matches);
    buffer_free(&escaped);
    errno = obstacle;
    return found;
}

bool locate_nvrtc(const char *root, char path[PATH_MAX])
{
    struct stat status;
    if (stat(root, &status) == 0 && S_ISREG(status.st_mode))
        return snprintf(path, PATH_MAX, "%s", root) > 0;
    /* The headers' paths are in keys, and must not depend on the link that named the folder. */
    char real[PATH_MAX], pattern[128];
    if (!realpath(root, real))
        return false;
    int cause = ENOENT;
    for (size_t i = 0; i < COUNT(library_folders); i++) {
        snprintf(pattern, sizeof pattern, "%s/libnvrtc.so.1[2-9]", library_folders[i]);
        if (locate_newest(real, pattern, path))
            return true;
        cause = errno == ENOENT ? cause : errno;
    }
    errno = cause;
    return false;
}
