#include "client/preload/common/loader.h"

#include <dlfcn.h>
#include <libgen.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/buffer.h"
#include "util/dynamic.h"

void *next_function(void *_Atomic *found, const char *name)
{
    if (!*found)
        *found = dynamic_next(name);
    return *found;
}

void *next_dlsym(void *handle, const char *name)
{
    static void *_Atomic next;
    void *(*real)(void *, const char *) = next_function(&next, "dlsym");
    void *volatile found = real(handle, name); /* no tail call: the caller is this library */
    return found;
}

const struct link_map *object_at(const void *address)
{
    Dl_info unused;
    void *object;
    return address && dladdr1(address, &unused, &object, RTLD_DL_LINKMAP) ? object : NULL;
}

const struct link_map *object_of_preload(void)
{
    return object_at(object_of_preload);
}

bool preload_path(const char *name, char path[PATH_MAX])
{
    char own[PATH_MAX];
    return realpath(object_of_preload()->l_name, own) &&
           snprintf(path, PATH_MAX, "%s/%s", dirname(own), name) < PATH_MAX;
}

bool object_precedes(const struct link_map *first, const struct link_map *second)
{
    while (first && first->l_next != second)
        first = first->l_next;
    return first != NULL;
}

void *object_find(const struct link_map *object, const char *name, const char *version)
{
    void *handle = object ? dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!handle)
        return NULL;
    void *found = version ? dlvsym(handle, name, version) : next_dlsym(handle, name);
    dlclose(handle);
    return found;
}

void *object_own(const struct link_map *object, const char *name, const char *version)
{
    void *found = object_find(object, name, version);
    return object_at(found) == object ? found : NULL;
}

const char *object_name(const struct link_map *object)
{
    if (!object)
        return "";
    const char *soname = dynamic_read(object->l_addr, object->l_ld).soname;
    return *soname || !*object->l_name ? soname : basename(object->l_name);
}

/* A wheel that bundles it names it libnvrtc-HASH.so. */
bool object_has_nvrtcs_name(const struct link_map *object)
{
    const char *name = object_name(object);
    return text_starts_with(name, "libnvrtc.") || text_starts_with(name, "libnvrtc-");
}

bool object_is_nvrtc(const struct link_map *object)
{
    return object_has_nvrtcs_name(object) && object_own(object, "nvrtcCompileProgram", NULL);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void guard_forks(void)
{
    pthread_atfork(lock, unlock, unlock);
}

void lock(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, guard_forks);
    pthread_mutex_lock(&mutex);
}

void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}
