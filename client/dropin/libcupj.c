#include "client/dropin/libcupj.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

/* A daemon answers a ping during any compile, so this much silence is a hang. */
enum {
    PATIENCE_MS = 3000
};

static struct libcupj loaded;

/* It lies in the folder above the drop-in. */
static void *open_library(void)
{
    Dl_info self;
    char folder[PATH_MAX], path[PATH_MAX + 32];
    if (!dladdr(&loaded, &self) || !realpath(self.dli_fname, folder))
        return NULL;
    snprintf(path, sizeof path, "%s/libcupj.so.1", dirname(dirname(folder)));
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

cupj_client *libcupj_client(const char *socket)
{
    cupj_client *client = loaded.client_new(socket);
    loaded.client_set_patience(client, PATIENCE_MS);
    return client;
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
    loaded.client = libcupj_client(NULL);
}

const struct libcupj *libcupj(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return loaded.client ? &loaded : NULL;
}
