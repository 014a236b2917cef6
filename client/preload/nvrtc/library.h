/* A real NVRTC that the process has loaded. There may be several, and each then stays loaded. */
#pragma once

#include <limits.h>
#include <link.h>

#include "client/preload/nvrtc/route.h"
#include "util/build_id.h"

typedef struct nvrtc_program *nvrtc_handle;

struct library {
    struct library *next;
    const struct link_map *object;
    void *handle;
    char path[PATH_MAX];
    char build_id[BUILD_ID_SIZE];
    int (*compile)(nvrtc_handle, int, const char *const *);
    /* A function that cupj does not know and that may have changed all later compiles; or NULL. */
    const char *_Atomic unknown_call;
    struct route route;
};

/* NULL if the object is not NVRTC, or memory is lacking. */
struct library *library_of(const struct link_map *object);
bool library_is_known(const struct link_map *object);
/* Loads the builtins that NVRTC's own dlopen() would find, and gives their path. Fails if there are
 * none, or if either file is no longer the one that is loaded. */
bool library_find_builtins(const struct library *library, char path[PATH_MAX], char why[WHY_SIZE]);
