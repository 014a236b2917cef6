#include "client/dropin/real.h"

#include <dlfcn.h>
#include <libgen.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "client/base/locate.h"

static struct real loaded;

static bool is_a_dropin(void *library)
{
    Dl_info self;
    char ours[BUILD_ID_SIZE] = "", theirs[BUILD_ID_SIZE] = "";
    return dladdr(&loaded, &self) &&
           build_id_of(dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD), ours) &&
           build_id_of(library, theirs) && strcmp(ours, theirs) == 0;
}

static void *open_library(void)
{
    struct search search = {.soname = NVRTC_SONAME};
    const char *named = secure_getenv("CUPJ_NVRTC");
    if (named && *named)
        snprintf(search.found, sizeof search.found, "%s", named);
    else if (!locate_beside(&search, (const char *)getauxval(AT_EXECFN)))
        locate_anywhere(&search);
    memcpy(loaded.path, search.found, sizeof loaded.path);

    /* By its path it opens beside us, although we have its SONAME. */
    void *library = strchr(loaded.path, '/') ? dlopen(loaded.path, RTLD_NOW | RTLD_LOCAL) : NULL;
    if (library && dlsym(library, "nvrtcCompileProgram") && !is_a_dropin(library))
        return library;
    fprintf(stderr,
            "cupj: there is no real " NVRTC_SONAME
            " behind the drop-in%s%s; set CUPJ_NVRTC to its path\n",
            loaded.path[0] ? " at " : "", loaded.path);
    return NULL;
}

/* NVRTC opens them by name. The search path that led the program to NVRTC does not apply to us. */
static void open_builtins(void)
{
    int major = 0, minor = 0;
    char folder[PATH_MAX], path[PATH_MAX + 64];
    loaded.nvrtcVersion(&major, &minor);
    snprintf(path, sizeof path, "%s/libnvrtc-builtins.so.%d.%d",
             dirname(memcpy(folder, loaded.path, sizeof folder)), major, minor);
    dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static void load(void)
{
    void *library = open_library();
    if (!library)
        return;
#define X(name, ...) loaded.name = dlsym(library, #name);
#define Y(kind, type) X(nvrtcGet##kind, ) X(nvrtcGet##kind##Size, )
    X(nvrtcGetErrorString, )
    FORWARDED(X)
    HANDLED(X)
    OUTPUTS(Y)
#undef Y
#undef X
    build_id_of(library, loaded.build_id);
    open_builtins();
}

const struct real *real(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return &loaded;
}
