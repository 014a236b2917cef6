/* NVRTC's ABI, for the major version in NVRTC_MAJOR. */
#pragma once

#include <stddef.h>

#define TEXT_OF(number) #number
#define SONAME_OF(major) "libnvrtc.so." TEXT_OF(major)
#define NVRTC_SONAME SONAME_OF(NVRTC_MAJOR)

enum {
    NVRTC_SUCCESS = 0,
    NVRTC_ERROR_COMPILATION = 6,
    NVRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION = 8,
    NVRTC_ERROR_INTERNAL_ERROR = 11,
    NVRTC_ERROR_NO_PCH_CREATE_ATTEMPTED = 13
};

typedef struct nvrtc_program *nvrtc_handle;
typedef int flow_callback(void *payload, void *reserved);

/* X(what follows nvrtcGet, the image's type in a reply) */
#if NVRTC_MAJOR == 12
#define OLD_OUTPUTS(X) X(NVVM, "ltoir")
#else
#define OLD_OUTPUTS(X)
#endif
#define OUTPUTS(X)                                                                                 \
    X(CUBIN, "cubin") X(PTX, "ptx") X(LTOIR, "ltoir") X(OptiXIR, "optixir") OLD_OUTPUTS(X)

/* X(name, parameters, arguments): those that have nothing to do with a program. */
#define FORWARDED(X)                                                                               \
    X(nvrtcVersion, (int *major, int *minor), (major, minor))                                      \
    X(nvrtcGetNumSupportedArchs, (int *count), (count))                                            \
    X(nvrtcGetSupportedArchs, (int *archs), (archs))                                               \
    X(nvrtcGetPCHHeapSize, (size_t * size), (size))                                                \
    X(nvrtcSetPCHHeapSize, (size_t size), (size))

/* X(name, parameters): the rest. __nvrtcCPEx is private, and cuBLASLt wants it. Its arguments are
 * not known; passing on more than it has does no harm. */
#define HANDLED(X)                                                                                 \
    X(nvrtcCreateProgram,                                                                          \
      (nvrtc_handle *, const char *, const char *, int, const char *const *, const char *const *)) \
    X(nvrtcDestroyProgram, (nvrtc_handle *))                                                       \
    X(nvrtcAddNameExpression, (nvrtc_handle, const char *))                                        \
    X(nvrtcSetFlowCallback, (nvrtc_handle, flow_callback *, void *))                               \
    X(nvrtcCompileProgram, (nvrtc_handle, int, const char *const *))                               \
    X(nvrtcGetProgramLogSize, (nvrtc_handle, size_t *))                                            \
    X(nvrtcGetProgramLog, (nvrtc_handle, char *))                                                  \
    X(nvrtcGetLoweredName, (nvrtc_handle, const char *, const char **))                            \
    X(nvrtcGetPCHCreateStatus, (nvrtc_handle))                                                     \
    X(nvrtcGetPCHHeapSizeRequired, (nvrtc_handle, size_t *))                                       \
    X(__nvrtcCPEx, (void *, void *, void *, void *, void *, void *, void *, void *))
