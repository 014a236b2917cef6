#include "client/dropin/libcupj.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/buffer.h"

/* A daemon answers a ping during any compile, so this much silence is a hang. */
enum {
    PATIENCE_MS = 3000
};

static struct libcupj loaded;

/* It lies above the installed drop-in, and beside a copy that `cupj-client run` has made. */
static void *open_library(void)
{
    static const char *const places[] = {"libcupj.so.1", "../libcupj.so.1"};
    Dl_info self;
    char folder[PATH_MAX], path[PATH_MAX + 32], resolved[PATH_MAX];
    if (!dladdr(&loaded, &self) || !realpath(self.dli_fname, folder))
        return NULL;
    dirname(folder);
    for (size_t i = 0; i < COUNT(places); i++) {
        snprintf(path, sizeof path, "%s/%s", folder, places[i]);
        if (realpath(path, resolved))
            return dlopen(resolved, RTLD_NOW | RTLD_LOCAL);
    }
    return NULL;
}

static void load(void)
{
    void *library = open_library();
    if (!library)
        return;
#define X(name)                                                                                    \
    if (!(loaded.name = dlsym(library, "cupj_" #name)))                                            \
        return;
    LIBCUPJ_FUNCTIONS(X)
#undef X
    loaded.client = loaded.client_new(NULL);
    loaded.client_set_patience(loaded.client, PATIENCE_MS);
}

const struct libcupj *libcupj(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return loaded.client ? &loaded : NULL;
}
