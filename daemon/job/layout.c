#include "daemon/job/layout.h"

#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define NVRTC_NAME "libnvrtc.so.1[2-9]"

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
static int last_obstacle;

static int note_obstacle(const char *path, int cause)
{
    (void)path;
    if (cause != ENOENT && cause != ENOTDIR)
        last_obstacle = cause;
    return 0;
}

/* The last match in sorted order, which is the newest version; or NULL. */
static const char *match(const char *folder, const char *pattern, struct arena *arena)
{
    struct buffer escaped = {0};
    for (const char *c = folder; *c; c++)
        buffer_printf(&escaped, strchr("*?[\\", *c) ? "\\%c" : "%c", *c);
    buffer_printf(&escaped, "/%s", pattern);
    glob_t found = {0};
    const char *path = NULL;
    if (glob(buffer_text(&escaped), 0, note_obstacle, &found) == 0)
        path = arena_text(arena, bytes_of(found.gl_pathv[found.gl_pathc - 1]));
    globfree(&found);
    buffer_free(&escaped);
    return path;
}

static const char *above(const char *path, struct arena *arena)
{
    const char *slash = strrchr(path, '/');
    return slash ? arena_text(arena, (struct bytes){path, (size_t)(slash - path)}) : ".";
}

/* CUDA 12's wheels have a folder for each package, side by side. */
struct search {
    const char *libraries, *home, *wheels;
    struct arena *arena;
};

static const char *find_library(const struct search *search, const char *wheel, const char *name)
{
    const char *path = match(search->libraries, name, search->arena);
    if (path || !search->wheels)
        return path;
    return match(search->wheels, arena_printf(search->arena, "%s/lib/%s", wheel, name),
                 search->arena);
}

static void add_include(struct layout *layout, const struct search *search, const char *folder,
                        const char *name)
{
    const char *path = folder ? match(folder, name, search->arena) : NULL;
    if (path)
        strings_add(&layout->includes, search->arena, path);
}

bool layout_find(struct layout *layout, const char *root, struct arena *arena)
{
    struct stat status;
    bool alone = stat(root, &status) == 0 && S_ISREG(status.st_mode);
    const char *nvrtc = alone ? root : NULL;
    /* The headers' paths are in keys, and must not depend on the link that the folder was named by.
     */
    char real[PATH_MAX];
    if (!alone && realpath(root, real))
        root = real;
    last_obstacle = 0;
    for (size_t i = 0; i < COUNT(library_folders) && !nvrtc; i++)
        nvrtc = match(root, arena_printf(arena, "%s/" NVRTC_NAME, library_folders[i]), arena);
    if (!nvrtc) {
        errno = last_obstacle ? last_obstacle : ENOENT;
        return false;
    }

    struct search search = {.libraries = above(nvrtc, arena), .arena = arena};
    search.home = above(search.libraries, arena);
    if (strcmp(basename(search.home), "cuda_nvrtc") == 0)
        search.wheels = above(search.home, arena);
    *layout = (struct layout){.nvrtc = nvrtc};
    layout->builtins = match(search.libraries, "libnvrtc-builtins.so.1?.?", arena);
    if (alone)
        return true;

    layout->nvjitlink = find_library(&search, "nvjitlink", "libnvJitLink.so.1?");
    layout->nvfatbin = find_library(&search, "nvfatbin", "libnvfatbin.so.1?");
    layout->runtime = find_library(&search, "cuda_runtime", "libcudadevrt.a");
    add_include(layout, &search, search.wheels, "cuda_runtime/include");
    add_include(layout, &search, search.wheels, "cuda_cccl/include");
    add_include(layout, &search, search.wheels, "cuda_nvcc/include");
    add_include(layout, &search, search.wheels, "curand/include");
    /* Beside a system's libraries lie the host's headers, which NVRTC cannot use. */
    if (!search.wheels && !match(search.home, "include/unistd.h", arena)) {
        add_include(layout, &search, search.home, "include");
        add_include(layout, &search, search.home, "include/cccl");
    }
    return true;
}

/* The build's CUPJ_TOOLKIT, or NULL. It is kept in a file, which the packages leave out. */
static const char *configured_root(struct arena *arena)
{
    char path[PATH_MAX];
    if (!realpath("/proc/self/exe", path))
        return NULL;
    *strrchr(path, '/') = '\0';
    FILE *file = fopen(arena_printf(arena, "%s/../lib/cupj/toolkit.path", path), "re");
    if (!file)
        return NULL;
    const char *root = fgets(path, sizeof path, file) ? arena_printf(arena, "%s", path) : NULL;
    fclose(file);
    return root;
}

const char *layout_usual_root(struct arena *arena)
{
    const char *const roots[] = {getenv("CUDA_HOME"),
                                 getenv("CUDA_PATH"),
                                 "/usr/local/cuda",
                                 "/opt/cuda",
                                 getenv("CONDA_PREFIX"),
                                 getenv("VIRTUAL_ENV"),
                                 match("/usr/local", "cuda-1[2-9].*", arena),
                                 configured_root(arena),
                                 match("/usr/lib", "*-linux-gnu", arena)};
    struct layout layout;
    for (size_t i = 0; i < COUNT(roots); i++)
        if (roots[i] && roots[i][0] == '/' && layout_find(&layout, roots[i], arena))
            return roots[i];
    return NULL;
}
