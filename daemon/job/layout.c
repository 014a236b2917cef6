#include "daemon/job/layout.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/locate.h"

/* NULL if there is none. */
static const char *match(const char *folder, const char *pattern, struct arena *arena)
{
    char path[PATH_MAX];
    return locate_newest(folder, pattern, path) ? arena_text(arena, bytes_of(path)) : NULL;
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

static void add_include(struct layout *layout, const char *folder, const char *name,
                        struct arena *arena)
{
    const char *path = folder ? match(folder, name, arena) : NULL;
    if (path)
        strings_add(&layout->includes, arena, path);
}

bool layout_find(struct layout *layout, const char *root, struct arena *arena)
{
    char path[PATH_MAX];
    if (!locate_nvrtc(root, path))
        return false;
    const char *nvrtc = arena_text(arena, bytes_of(path));
    struct search search = {.libraries = above(nvrtc, arena), .arena = arena};
    search.home = above(search.libraries, arena);
    if (strcmp(basename(search.home), "cuda_nvrtc") == 0)
        search.wheels = above(search.home, arena);
    *layout = (struct layout){.nvrtc = nvrtc};
    layout->builtins = match(search.libraries, "libnvrtc-builtins.so.1?.?", arena);
    if (strcmp(nvrtc, root) == 0)
        return true;

    layout->nvjitlink = find_library(&search, "nvjitlink", "libnvJitLink.so.1?");
    layout->nvfatbin = find_library(&search, "nvfatbin", "libnvfatbin.so.1?");
    layout->runtime = find_library(&search, "cuda_runtime", "libcudadevrt.a");
    add_include(layout, search.wheels, "cuda_runtime/include", arena);
    add_include(layout, search.wheels, "cuda_cccl/include", arena);
    add_include(layout, search.wheels, "cuda_nvcc/include", arena);
    add_include(layout, search.wheels, "curand/include", arena);
    /* Beside a system's libraries lie the host's headers, which NVRTC cannot use. */
    if (!search.wheels && !match(search.home, "include/unistd.h", arena)) {
        add_include(layout, search.home, "include", arena);
        add_include(layout, search.home, "include/cccl", arena);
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
