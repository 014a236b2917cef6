/* The NVRTC drop-in: a library with NVRTC's name and exports, whose compiles go to cupjd. */
#include <string.h>

#include "client/dropin/compile.h"
#include "client/dropin/real.h"
#include "proto/buffer.h"

#define EXPORTED __attribute__((visibility("default")))

#define X(name, parameters) EXPORTED int name parameters;
HANDLED(X)
#undef X
EXPORTED const char *nvrtcGetErrorString(int status);

#define X(name, parameters, arguments)                                                             \
    EXPORTED int name parameters;                                                                  \
    int name parameters                                                                            \
    {                                                                                              \
        return real()->name ? real()->name arguments : NVRTC_ERROR_INTERNAL_ERROR;                 \
    }
FORWARDED(X)
#undef X

/* The result that stands for the handle's compile, or NULL if the real library has the answers. It
 * also has them when `out` is NULL. */
static const cupj_result *served(nvrtc_handle handle, const void *out)
{
    const struct program *program = program_find(handle);
    return program && program->served && out ? program->result : NULL;
}

static struct bytes image(const cupj_result *result, const char *type)
{
    const struct libcupj *cupj = libcupj();
    for (size_t i = 0; i < cupj->image_count(result); i++)
        if (strcmp(cupj->image_type(result, i), type) == 0)
            return (struct bytes){cupj->image_data(result, i), cupj->image_size(result, i)};
    return bytes_of("");
}

static struct bytes log_of(const cupj_result *result)
{
    struct bytes log;
    log.data = libcupj()->result_raw_log(result, &log.size);
    return log;
}

#define GETTERS(name, bytes_from_result)                                                           \
    EXPORTED int name##Size(nvrtc_handle handle, size_t *size);                                    \
    EXPORTED int name(nvrtc_handle handle, char *out);                                             \
    int name##Size(nvrtc_handle handle, size_t *size)                                              \
    {                                                                                              \
        const cupj_result *result = served(handle, size);                                          \
        if (!result)                                                                               \
            return REAL(name##Size, handle, size);                                                 \
        *size = (bytes_from_result).size;                                                          \
        return NVRTC_SUCCESS;                                                                      \
    }                                                                                              \
    int name(nvrtc_handle handle, char *out)                                                       \
    {                                                                                              \
        const cupj_result *result = served(handle, out);                                           \
        if (!result)                                                                               \
            return REAL(name, handle, out);                                                        \
        struct bytes bytes = bytes_from_result;                                                    \
        memcpy(out, bytes.data, bytes.size);                                                       \
        return NVRTC_SUCCESS;                                                                      \
    }

GETTERS(nvrtcGetProgramLog, log_of(result))
#define X(kind, type) GETTERS(nvrtcGet##kind, image(result, type))
OUTPUTS(X)
#undef X

const char *nvrtcGetErrorString(int status)
{
    return real()->nvrtcGetErrorString ? real()->nvrtcGetErrorString(status)
                                       : "no NVRTC behind cupj's drop-in";
}

int nvrtcCreateProgram(nvrtc_handle *handle, const char *source, const char *name, int header_count,
                       const char *const *headers, const char *const *header_names)
{
    int status =
        REAL(nvrtcCreateProgram, handle, source, name, header_count, headers, header_names);
    if (status == NVRTC_SUCCESS && source)
        program_add(*handle, source, name, header_count, headers, header_names);
    return status;
}

int nvrtcDestroyProgram(nvrtc_handle *handle)
{
    /* First, since another thread may be given the same handle as soon as it is free. */
    if (handle)
        program_remove(*handle);
    return REAL(nvrtcDestroyProgram, handle);
}

int nvrtcAddNameExpression(nvrtc_handle handle, const char *expression)
{
    if (served(handle, expression))
        return NVRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION;
    int status = REAL(nvrtcAddNameExpression, handle, expression);
    struct program *program = program_find(handle);
    if (status == NVRTC_SUCCESS && program)
        program_add_name(program, expression);
    return status;
}

int nvrtcSetFlowCallback(nvrtc_handle handle, flow_callback *callback, void *payload)
{
    int status = REAL(nvrtcSetFlowCallback, handle, callback, payload);
    struct program *program = program_find(handle);
    if (status == NVRTC_SUCCESS && program) {
        program->callback = callback;
        program->payload = payload;
    }
    return status;
}

int nvrtcCompileProgram(nvrtc_handle handle, int count, const char *const *options)
{
    return compile(handle, count, options);
}

int nvrtcGetLoweredName(nvrtc_handle handle, const char *expression, const char **name)
{
    const cupj_result *result = served(handle, expression ? name : NULL);
    const char *lowered = result ? libcupj()->result_lowered_name(result, expression) : NULL;
    if (lowered) {
        *name = lowered;
        return NVRTC_SUCCESS;
    }
    if (result)
        compile_catch_up(program_find(handle), "a name that was not lowered is asked for");
    return REAL(nvrtcGetLoweredName, handle, expression, name);
}

int nvrtcGetPCHCreateStatus(nvrtc_handle handle)
{
    return served(handle, handle) ? NVRTC_ERROR_NO_PCH_CREATE_ATTEMPTED
                                  : REAL(nvrtcGetPCHCreateStatus, handle);
}

int nvrtcGetPCHHeapSizeRequired(nvrtc_handle handle, size_t *size)
{
    return REAL(nvrtcGetPCHHeapSizeRequired, handle, size);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is NVIDIA's
int __nvrtcCPEx(void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h)
{
    compile_catch_up(program_find(a), "NVRTC's private interface is used");
    return REAL(__nvrtcCPEx, a, b, c, d, e, f, g, h);
}
