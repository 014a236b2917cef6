#include "client/base/locate.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/buffer.h"
#include "proto/protocol.h"

/* The drop-in has NVRTC's name, and so have its copies, but not a hundredth of its size. */
#define SMALLEST_NVRTC (4 * MIB)

/* `folder` may be NULL. `below` is a glob for the folders in it to look in. */
static bool locate_in(struct search *search, const char *folder, const char *below)
{
    if (search->found[0] || !folder || !*folder)
        return search->found[0];
    struct buffer pattern = {0};
    for (const char *c = folder; *c; c++)
        buffer_printf(&pattern, strchr("*?[{\\", *c) ? "\\%c" : "%c", *c);
    buffer_printf(&pattern, "/%s/%s", below, search->soname);

    /* Loaders try the newest version first. */
    glob_t matches = {0};
    const char *best = NULL;
    struct stat status;
    glob(buffer_text(&pattern), GLOB_BRACE, NULL, &matches);
    for (size_t i = 0; i < matches.gl_pathc; i++) {
        const char *path = matches.gl_pathv[i];
        if (stat(path, &status) == 0 && (size_t)status.st_size >= SMALLEST_NVRTC &&
            (!best || strcmp(basename(path), basename(best)) > 0))
            best = path;
    }
    if (best && !realpath(best, search->found))
        search->found[0] = '\0';
    globfree(&matches);
    buffer_free(&pattern);
    return search->found[0];
}

bool locate_named(struct search *search, const char *named)
{
    struct stat status;
    if (!search->found[0] && stat(named, &status) == 0 && S_ISREG(status.st_mode))
        return realpath(named, search->found) != NULL;
    return locate_in(search, named, "{.,lib64,lib,lib/python3*/site-packages/nvidia/*/lib}") ||
           locate_in(search, named, "nvidia/*/lib");
}

static bool locate_in_environment(struct search *search, const char *prefix)
{
    return locate_in(search, prefix, "lib/python3*/site-packages/nvidia/*/lib") ||
           locate_in(search, prefix, "lib");
}

bool locate_beside(struct search *search, const char *program)
{
    char prefix[PATH_MAX];
    int size = program ? (int)(basename(program) - program) : 0;
    snprintf(prefix, sizeof prefix, "%.*s..", size, program ? program : "");
    return locate_in_environment(search, size ? prefix : NULL);
}

bool locate_anywhere(struct search *search)
{
    locate_in_environment(search, secure_getenv("VIRTUAL_ENV"));
    for (const char *list = secure_getenv("LD_LIBRARY_PATH"); list && *list;) {
        char folder[PATH_MAX];
        size_t size = strcspn(list, ":");
        snprintf(folder, sizeof folder, "%.*s", (int)size, list);
        locate_in(search, folder, ".");
        list += size + (list[size] == ':');
    }
    locate_in_environment(search, secure_getenv("CONDA_PREFIX"));
    const char *const toolkits[] = {secure_getenv("CUDA_HOME"), secure_getenv("CUDA_PATH"),
                                    "/usr/local/cuda", "/opt/cuda"};
    for (size_t i = 0; i < COUNT(toolkits); i++)
        locate_in(search, toolkits[i], "{lib64,lib}");
    return locate_in(search, "/usr", "{local/cuda-*/lib64,lib/*-linux-gnu,lib64}");
}
