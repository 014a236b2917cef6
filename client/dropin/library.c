#include "client/dropin/library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/dropin/interpose.h"
#include "client/dropin/lock.h"
#include "client/dropin/objects.h"

static struct library *libraries;

/* Adds `new` if the object has no library yet. */
static struct library *find_or_add(const struct link_map *object, struct library *new)
{
    lock();
    struct library **place = &libraries;
    while (*place && (*place)->object != object)
        place = &(*place)->next;
    struct library *library = *place ? *place : (*place = new);
    unlock();
    return library;
}

/* The object's own name may be relative to a folder that the process has left. */
static void find_path(struct library *library)
{
    char folder[PATH_MAX] = "", path[2 * PATH_MAX];
    const char *name = library->object->l_name;
    if (name[0] != '/' && dlinfo(library->handle, RTLD_DI_ORIGIN, folder) == 0)
        snprintf(path, sizeof path, "%s/%s", folder, basename(name));
    else
        snprintf(path, sizeof path, "%s", name);
    if (!realpath(path, library->path))
        snprintf(library->path, sizeof library->path, "%s", path);
}

void library_open_builtins(const struct library *library)
{
    int (*version)(int *, int *) = next_dlsym(library->handle, "nvrtcVersion"), major, minor;
    char path[PATH_MAX + 64];
    if (!version || version(&major, &minor) != 0)
        return;
    snprintf(path, sizeof path, "%.*slibnvrtc-builtins.so.%d.%d",
             (int)(basename(library->path) - library->path), library->path, major, minor);
    dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

bool library_is_known(const struct link_map *object)
{
    return find_or_add(object, NULL) != NULL;
}

struct library *library_of(const struct link_map *object)
{
    struct library *library = find_or_add(object, NULL);
    if (library || !object_is_nvrtc(object))
        return library;
    struct library *new = calloc(1, sizeof *new);
    if (!new)
        return NULL;
    new->object = object;
    new->handle = dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD);
    new->compile = next_dlsym(new->handle, "nvrtcCompileProgram");
    find_path(new);
    build_id_of(new->handle, new->build_id);
    const char *named = secure_getenv("CUPJ_NVRTC");
    if (named && strcmp(named, new->path) == 0)
        library_open_builtins(new);
    if ((library = find_or_add(object, new)) != new)
        free(new);
    return library;
}
