/* A real NVRTC that the process has loaded. There may be several, and each then stays loaded. */
#pragma once

#include <limits.h>
#include <link.h>
#include <stdbool.h>

#include "client/lib/cupj.h"
#include "client/preload/common/report.h"
#include "util/dynamic.h"

typedef struct nvrtc_program *nvrtc_handle;

/* Where it is served. Zero has not been looked for yet. Under the lock. */
struct route {
    cupj_client *client;    /* of a daemon that has the library; or NULL */
    int64_t look_again_at;  /* after a failure that took long, or would again */
    char refusal[WHY_SIZE]; /* why there is none */
};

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
/* Loads the builtins that NVRTC's own dlopen() would find, and gives their path. Fails if there are
 * none, or if either file is no longer the one that is loaded. */
bool library_find_builtins(const struct library *library, char path[PATH_MAX], char why[WHY_SIZE]);

/* A program that is linked against a function that cupj does not know calls it directly, unseen. */

enum {
    IMPORT_NAME_SIZE = 64
};

/* Whether anything in the process is linked against such a function, and its name if so. */
bool imports_find_unknown(char name[IMPORT_NAME_SIZE]);
/* Whether exports.h has the function. */
bool is_known_export(const char *name);

/* Notices the compiles that reach an NVRTC by a way that the preload cannot wrap. */

/* While this is set, the calling thread's compile is one that the preload has made itself. */
void watch_expect_compiler(bool expected);
/* The code at `caller` is an NVRTC that is being loaded, and its calls to libc reach the preload.
 * Safe before libc is ready. */
void watch_nvrtc_loads(const void *caller);
/* The code at `caller` is a compiler's front end, and begins a compile. */
void watch_compiler_runs(const void *caller);

/* An NVRTC that came in under RTLD_DEEPBIND or dlmopen() shows a preload nothing. These look for
 * one: among what a handle from dlopen() has brought along, and in the whole process. */
void watch_search_handle(void *handle);
void watch_search_process(void);
