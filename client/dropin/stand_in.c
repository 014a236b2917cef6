/* For a drop-in that has NVRTC's name, and so hides the real one: finds and loads that. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "client/base/locate.h"
#include "client/dropin/function.h"
#include "client/dropin/interpose.h"
#include "client/dropin/lookup.h"
#include "client/dropin/objects.h"

#define TEXT_OF(number) #number
#define SONAME_OF(major) "libnvrtc.so." TEXT_OF(major)
#define NVRTC_SONAME SONAME_OF(NVRTC_MAJOR)

static struct library *load(void)
{
    struct search search = {.soname = NVRTC_SONAME};
    const char *named = secure_getenv("CUPJ_NVRTC"), *path = search.found;
    if (named && *named)
        path = named;
    else if (!locate_beside(&search, (const char *)getauxval(AT_EXECFN)))
        locate_anywhere(&search);

    /* By its path it opens beside us, although we have its SONAME. */
    void *handle = strchr(path, '/') ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    struct library *real =
        handle ? library_of(object_at(next_dlsym(handle, "nvrtcCompileProgram"))) : NULL;
    if (real)
        library_open_builtins(real);
    else
        fprintf(stderr,
                "cupj: there is no real " NVRTC_SONAME
                " behind the drop-in%s%s; set CUPJ_NVRTC to its path\n",
                *path ? " at " : "", path);
    return real;
}

/* Loaded at the first call, so that a process that never compiles pays nothing. Threads that race
 * get the same library. None waits for another, for the reason in libcupj(). */
static struct library *real_library(void)
{
    static struct library *_Atomic real;
    static atomic_bool sought;
    if (!sought) {
        real = load();
        sought = true;
    }
    return real;
}

void *enter_linked(struct call *call, const char *name)
{
    if (!real_library() && strcmp(name, "nvrtcGetErrorString") == 0)
        return call_answer(call, "no NVRTC behind cupj's drop-in");
    return function_enter(function_of(real_library(), name), call);
}

/* So dlsym() finds just what the real library has: no more, and also what came after this release.
 */
void *lookup_redirect(void *handle)
{
    bool finds_us =
        handle != RTLD_NEXT && object_at(next_dlsym(handle, "nvrtcVersion")) == object_of_dropin();
    return finds_us && real_library() ? real_library()->handle : handle;
}
