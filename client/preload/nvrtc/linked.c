/* Finds the NVRTC that a linked call would have reached. */
#include <dlfcn.h>
#include <string.h>

#include "client/preload/common/objects.h"
#include "client/preload/nvrtc/function.h"
#include "client/preload/nvrtc/lookup.h"
#include "client/preload/nvrtc/program.h"

/* The loader binds a name to the first global object that has it, and else to one that the caller
 * was linked against. A call through a pointer has another caller, so at last any will do. */
static void *find_real(const struct link_map *caller, const char *name, const char *version)
{
    const struct link_map *dropin = object_of_dropin();
    void *global = dlvsym(RTLD_NEXT, name, version), *own = object_find(caller, name, version);
    if (own && object_is_nvrtc(object_at(own)) &&
        (!global || object_precedes(caller, object_at(global))))
        return own;
    for (const struct link_map *at = dropin->l_next; at && !global; at = at->l_next)
        global = object_is_nvrtc(at) ? object_own(at, name, version) : NULL;
    return global;
}

/* Another library's wrapper, which the call would have reached first; or NULL. Its own dlsym() then
 * leads back here. */
static void *find_other_wrapper(const char *name)
{
    void *next = next_dlsym(RTLD_NEXT, name);
    bool is_other = next && !object_has_nvrtcs_name(object_at(next));
    dlerror();
    return is_other ? next : NULL;
}

void *enter_linked(struct call *call, const char *name)
{
    void *other = find_other_wrapper(name);
    if (other)
        return other;
    const struct program *program = program_find(call->arguments[0]);
    if (program)
        return function_enter(function_of(program->library, name), call);
    void *real = find_real(object_at(call->caller), name, name + strlen(name) + 1);
    const struct function *function = function_of(library_of(object_at(real)), name);
    dlerror(); /* what failed here is not the caller's to hear */
    return function || !real ? function_enter(function, call) : real;
}
