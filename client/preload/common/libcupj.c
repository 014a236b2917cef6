#include "client/preload/common/libcupj.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "client/base/libc.h"
#include "client/preload/common/loader.h"
#include "client/preload/common/report.h"

static struct libcupj *_Atomic loaded;

static void *open_library(void)
{
    char path[PATH_MAX];
    bool found = libc_is_ours() && preload_path("../libcupj.so.1", path);
    return found ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
}

cupj_client *libcupj_client(const struct libcupj *cupj, const char *socket)
{
    cupj_client *client = cupj->client_new(socket);
    cupj->client_set_patience(client, PRELOAD_PATIENCE_MS);
    cupj->client_set_backoff(client, PRELOAD_BACKOFF_MS);
    return client;
}

static bool load(struct libcupj *cupj)
{
    void *library = open_library();
    if (!library)
        return false;
#define X(name)                                                                                    \
    if (!(cupj->name = dlsym(library, "cupj_" #name)))                                             \
        return false;
    LIBCUPJ_FUNCTIONS(X)
#undef X
    return (cupj->client = libcupj_client(cupj, NULL)) != NULL;
}

/* Threads race, and none waits for another: that one may wait for the loader, which this one holds
 * if it runs a library's constructor. */
const struct libcupj *libcupj(void)
{
    struct libcupj *mine = loaded ? NULL : calloc(1, sizeof *mine), *none = NULL;
    if (mine && load(mine) && atomic_compare_exchange_strong(&loaded, &none, mine))
        return mine;
    if (mine && mine->client)
        mine->client_free(mine->client);
    free(mine);
    return loaded;
}
