#include "client/preload/nvrtc/wrappers.h"

#include <string.h>

#include "client/preload/nvrtc/compile.h"
#include "client/preload/nvrtc/exports.h"
#include "util/buffer.h"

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
    if (strcmp(type, "programlog") == 0)
        output.data = cupj->result_raw_log(result, &output.size);
    for (size_t i = 0; i < cupj->image_count(result); i++)
        if (strcmp(cupj->image_type(result, i), type) == 0)
            output = (struct bytes){cupj->image_data(result, i), cupj->image_size(result, i)};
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
        return result || !wrapper_knows(function->name) ? unknown(function, arguments) : PASS_ON;
    if (!arguments[1])
        return PASS_ON;
    if (sizes)
        *(size_t *)arguments[1] = output.size;
    else
        memcpy(arguments[1], output.data, output.size);
    return NVRTC_SUCCESS;
}

static const struct known {
    const char *name;
    wrapper *wrap;
} known_functions[] = {
#define X(name, wrap) {#name, wrap},
    WRAPPED_EXPORTS(X) PLAIN_EXPORTS(X)
#undef X
};

static const struct known *find_known(const char *name)
{
    for (size_t i = 0; i < COUNT(known_functions); i++)
        if (strcmp(known_functions[i].name, name) == 0)
            return &known_functions[i];
    return NULL;
}

bool wrapper_knows(const char *name)
{
    return find_known(name) != NULL;
}

wrapper *wrapper_for(const char *name)
{
    const struct known *known = find_known(name);
    return known ? known->wrap : text_starts_with(name, "nvrtcGet") ? get_output : unknown;
}
