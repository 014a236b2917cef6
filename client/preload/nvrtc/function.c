#include "client/preload/nvrtc/function.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "client/preload/common/lock.h"
#include "client/preload/common/objects.h"
#include "client/preload/nvrtc/wrappers.h"

/* Each has the slot of its index. Those that are counted never change. */
static struct function functions[SLOT_COUNT];
static atomic_size_t count;

static const struct function *find(const struct library *library, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (functions[i].library == library && strcmp(functions[i].name, name) == 0)
            return &functions[i];
    return NULL;
}

static bool is_code(const void *address)
{
    Dl_info unused;
    void *symbol = NULL;
    dladdr1(address, &unused, &symbol, RTLD_DL_SYMENT);
    return !symbol || ELF64_ST_TYPE(((const Elf64_Sym *)symbol)->st_info) != STT_OBJECT;
}

const struct function *function_of(struct library *library, const char *name)
{
    const struct function *function = library ? find(library, name) : NULL;
    void *real = library && !function ? next_dlsym(library->handle, name) : NULL;
    if (!real)
        return function;
    wrapper *wrap = is_code(real) ? wrapper_for(name) : NULL;
    lock();
    if (!(function = find(library, name)) && count < SLOT_COUNT &&
        (functions[count] = (struct function){library, strdup(name), real, wrap}).name)
        function = &functions[count++];
    unlock();
    if (!function) /* the program gets the real one, which knows of no served compile */
        library->unknown_call = "a function that could not be wrapped";
    return function;
}

void *function_address(const struct function *function)
{
    return function->wrap ? (void *)entry_slots[function - functions] : function->real;
}

void *function_enter(const struct function *function, struct call *call)
{
    intptr_t status = !function        ? NVRTC_ERROR_INTERNAL_ERROR
                      : function->wrap ? function->wrap(function, call->arguments)
                                       : PASS_ON;
    return status == PASS_ON ? function->real : call_answer(call, (void *)status);
}

void *enter_slot(struct call *call, uintptr_t slot)
{
    return function_enter(&functions[slot], call);
}
