#include "client/preload/nvrtc/lookup.h"

#include <dlfcn.h>

#include "client/preload/common/objects.h"
#include "client/preload/nvrtc/function.h"

static void *find_after(const struct link_map *caller, const char *name)
{
    void *found = NULL;
    if (!next_dlsym(RTLD_DEFAULT, name))
        return NULL;
    while (!found && caller && (caller = caller->l_next))
        found = object_own(caller, name, NULL);
    return found;
}

/* The two special handles search from the caller, which for our own call of dlsym() would be us. */
static void *find(void *handle, const char *name, const void *caller)
{
    if (handle == RTLD_NEXT)
        return find_after(object_at(caller), name);
    void *found = next_dlsym(handle, name);
    return found || handle != RTLD_DEFAULT ? found : object_find(object_at(caller), name, NULL);
}

void *lookup_wrapped(struct call *call)
{
    void *handle = call->arguments[0];
    const char *name = call->arguments[1];
    const struct function *function =
        function_of(library_of(object_at(find(handle, name, call->caller))), name);
    dlerror(); /* what failed here is not the caller's to hear */
    return function ? function_address(function) : NULL;
}
