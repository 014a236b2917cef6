#include "client/dropin/interpose.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/dropin/entry.h"
#include "client/dropin/lookup.h"
#include "client/dropin/report.h"
#include "client/dropin/watch.h"
#include "proto/dynamic.h"

#define EXPORTED __attribute__((visibility("default")))

typedef void *dlsym_function(void *handle, const char *name);

static void *_Atomic found_dlsym, *_Atomic found_getenv, *_Atomic found_exit;

/* A sanitizer puts its own strncmp() in libc's place. */
static bool starts_with(const char *text, const char *prefix)
{
    while (*prefix && *text == *prefix)
        text++, prefix++;
    return !*prefix;
}

bool is_nvrtc_name(const char *name)
{
    return starts_with(name, "nvrtc") || starts_with(name, "__nvrtc");
}

/* libc's, or that of a library or another preload which defines it too. */
static void *next(void *_Atomic *found, const char *name)
{
    if (!*found)
        *found = dynamic_next(name);
    return *found;
}

static dlsym_function *find_dlsym(void)
{
    return next(&found_dlsym, "dlsym");
}

void *next_dlsym(void *handle, const char *name)
{
    void *volatile found =
        find_dlsym()(handle, name); /* no tail call: the caller is this library */
    return found;
}

void *enter_dlsym(struct call *call)
{
    void *handle = call->arguments[0];
    const char *name = call->arguments[1];
    void *wrapped = name && is_nvrtc_name(name) ? lookup_wrapped(call) : NULL;
    if (!wrapped && handle != RTLD_DEFAULT && handle != RTLD_NEXT)
        watch_search_handle(handle);
    return wrapped ? call_answer(call, wrapped) : find_dlsym();
}

/* Every release reads the first of these as it is loaded, and the second in each compile. That
 * shows even an NVRTC that is linked statically. */
char *enter_getenv(const char *name)
{
    if (starts_with(name, "NVRTC_INTERNAL_GLOBAL_LOCK"))
        watch_nvrtc_loads(__builtin_return_address(0));
    else if (starts_with(name, "EDG_BASE"))
        watch_compiler_runs(__builtin_return_address(0));
    return ((char *(*)(const char *))next(&found_getenv, "getenv"))(name);
}

__attribute__((destructor)) static void finish(void)
{
    watch_search_process();
    report_summary();
}

/* Python's forked workers end so. */
void enter_exit(int status)
{
    report_summary();
    ((void (*)(int))next(&found_exit, "_exit"))(status);
}

/* gcc's AddressSanitizer stops a program in which any library is loaded before it. */
EXPORTED const char *__asan_default_options(void);

const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
