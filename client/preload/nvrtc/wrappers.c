#include "client/preload/nvrtc/wrappers.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "client/preload/common/loader.h"
#include "client/preload/nvrtc/exports.h"
#include "client/preload/nvrtc/library.h"
#include "client/preload/nvrtc/program.h"
#include "proto/nvrtc.h"
#include "util/buffer.h"

/* What a wrapper returns to have the real function called. */
#define PASS_ON (-1)

struct function;
typedef int wrapper(const struct function *function, void *const *arguments);

/* One function of one loaded NVRTC. */
struct function {
    struct library *library;
    const char *name;
    void *real;
    wrapper *wrap; /* or NULL */
};

/* Each has the slot of its index. Those that are counted never change. */
static struct function functions[SLOT_COUNT];
static atomic_size_t count;

static const struct function *find_function(const struct library *library, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (functions[i].library == library && strcmp(functions[i].name, name) == 0)
            return &functions[i];
    return NULL;
}

static wrapper *wrapper_for(const char *name);

static bool is_code(const void *address)
{
    Dl_info unused;
    void *symbol = NULL;
    dladdr1(address, &unused, &symbol, RTLD_DL_SYMENT);
    return !symbol || ELF64_ST_TYPE(((const Elf64_Sym *)symbol)->st_info) != STT_OBJECT;
}

/* NULL if the library has no such function. */
static const struct function *function_of(struct library *library, const char *name)
{
    const struct function *function = library ? find_function(library, name) : NULL;
    void *real = library && !function ? next_dlsym(library->handle, name) : NULL;
    if (!real)
        return function;
    wrapper *wrap = is_code(real) ? wrapper_for(name) : NULL;
    lock();
    if (!(function = find_function(library, name)) && count < SLOT_COUNT &&
        (functions[count] = (struct function){library, strdup(name), real, wrap}).name)
        function = &functions[count++];
    unlock();
    if (!function) /* the program gets the real one, which knows of no served compile */
        library->unknown_call = "a function that could not be wrapped";
    return function;
}

/* Runs the wrapper, and returns as the enter_*() functions do. A function that is NULL fails. */
static void *function_enter(const struct function *function, struct call *call)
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

/* The wrappers. */

#define INTEGER(argument) ((int)(intptr_t)(argument))

/* The result that stands for the handle's compile, or NULL if the real library has the answers. It
 * also has them when `out` is NULL. */
static const cupj_result *served(nvrtc_handle handle, const void *out)
{
    const struct program *program = program_find(handle);
    return program && program->served && out ? program->result : NULL;
}

static int create(const struct function *function, void *const *arguments)
{
    int (*real)(nvrtc_handle *, const char *, const char *, int, const char *const *,
                const char *const *) = function->real;
    nvrtc_handle *handle = arguments[0];
    const char *source = arguments[1], *name = arguments[2];
    int header_count = INTEGER(arguments[3]);
    int status = real(handle, source, name, header_count, arguments[4], arguments[5]);
    if (status == NVRTC_SUCCESS && source)
        program_add(function->library, *handle, source, name, header_count, arguments[4],
                    arguments[5]);
    return status;
}

/* Before the real call, after which another thread may be given the same handle. */
static int destroy(const struct function *function, void *const *arguments)
{
    (void)function;
    const nvrtc_handle *handle = arguments[0];
    if (handle)
        program_remove(*handle);
    return PASS_ON;
}

static int add_name(const struct function *function, void *const *arguments)
{
    int (*real)(nvrtc_handle, const char *) = function->real;
    nvrtc_handle handle = arguments[0];
    const char *expression = arguments[1];
    if (served(handle, expression))
        return NVRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION;
    int status = real(handle, expression);
    struct program *program = program_find(handle);
    if (status == NVRTC_SUCCESS && program)
        program_add_name(program, expression);
    return status;
}

static int set_callback(const struct function *function, void *const *arguments)
{
    int (*real)(nvrtc_handle, flow_callback *, void *) = function->real;
    int status = real(arguments[0], arguments[1], arguments[2]);
    struct program *program = program_find(arguments[0]);
    if (status == NVRTC_SUCCESS && program) {
        program->callback = arguments[1];
        program->payload = arguments[2];
    }
    return status;
}

static int compile_program(const struct function *function, void *const *arguments)
{
    return compile(function->library, arguments[0], INTEGER(arguments[1]), arguments[2]);
}

static int get_lowered_name(const struct function *function, void *const *arguments)
{
    (void)function;
    nvrtc_handle handle = arguments[0];
    const char *expression = arguments[1], **name = arguments[2];
    const cupj_result *result = served(handle, expression ? name : NULL);
    const char *lowered = result ? libcupj()->result_lowered_name(result, expression) : NULL;
    if (lowered) {
        *name = lowered;
        return NVRTC_SUCCESS;
    }
    if (result)
        compile_catch_up(program_find(handle), "a name that was not lowered is asked for");
    return PASS_ON;
}

static int get_pch_status(const struct function *function, void *const *arguments)
{
    (void)function;
    return served(arguments[0], arguments[0]) ? NVRTC_ERROR_NO_PCH_CREATE_ATTEMPTED : PASS_ON;
}

/* NULL data if the daemon did not read such an output. */
static struct bytes find_output(const cupj_result *result, const char *type)
{
    const struct libcupj *cupj = libcupj();
    struct bytes output = {0};
    output.data = strcmp(type, "programlog") == 0 ? cupj->result_raw_log(result, &output.size)
                                                  : cupj->result_output(result, type, &output.size);
    return output;
}

/* Any of the arguments may be a program. A served one is then compiled here after all. A function
 * that does more than get something may also change a later compile: that of its program, or
 * without one, all. */
static int unknown(const struct function *function, void *const *arguments)
{
    bool only_gets = text_starts_with(function->name, "nvrtcGet"), has_program = false;
    for (size_t i = 0; i < COUNT(((struct call *)NULL)->arguments); i++) {
        struct program *program = program_find(arguments[i]);
        if (program && (program->served || !only_gets))
            compile_catch_up(program, "a function that cupj does not know is called for it");
        /* A later register may only hold what an earlier call left there. */
        has_program |= program && i == 0;
    }
    if (!only_gets && !has_program)
        function->library->unknown_call = function->name;
    return PASS_ON;
}

static int get_output(const struct function *function, void *const *arguments)
{
    char type[OUTPUT_TYPE_SIZE];
    bool sizes;
    const cupj_result *result = served(arguments[0], arguments[0]);
    struct bytes output = {0};
    if (result && nvrtc_output_type(function->name, type, &sizes))
        output = find_output(result, type);
    if (!output.data)
        return result || !is_known_export(function->name) ? unknown(function, arguments) : PASS_ON;
    if (!arguments[1])
        return PASS_ON;
    if (sizes)
        *(size_t *)arguments[1] = output.size;
    else
        memcpy(arguments[1], output.data, output.size);
    return NVRTC_SUCCESS;
}

/* NULL for a function that needs none. One that cupj has never heard of gets a careful one. */
static wrapper *wrapper_for(const char *name)
{
#define X(name, wrap) {#name, wrap},
    static const struct {
        const char *name;
        wrapper *wrap;
    } known[] = {WRAPPED_EXPORTS(X) PLAIN_EXPORTS(X)};
#undef X
    for (size_t i = 0; i < COUNT(known); i++)
        if (strcmp(known[i].name, name) == 0)
            return known[i].wrap;
    return text_starts_with(name, "nvrtcGet") ? get_output : unknown;
}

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
    if (!function)
        return NULL;
    return function->wrap ? (void *)entry_slots[function - functions] : function->real;
}

/* Finds the NVRTC that a linked call would have reached. The loader binds a name to the first
 * global object that has it, and else to one that the caller was linked against. A call through a
 * pointer has another caller, so at last any will do. */
static void *find_real(const struct link_map *caller, const char *name, const char *version)
{
    const struct link_map *preload = object_of_preload();
    void *global = dlvsym(RTLD_NEXT, name, version), *own = object_find(caller, name, version);
    if (own && object_is_nvrtc(object_at(own)) &&
        (!global || object_precedes(caller, object_at(global))))
        return own;
    for (const struct link_map *at = preload->l_next; at && !global; at = at->l_next)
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
