/* The functions that releases of NVRTC are known to export. entry.S includes this too. */
#pragma once

/* X(name, wrapper in wrappers.c): those that deal with a program. */
#define WRAPPED_EXPORTS(X)                                                                         \
    X(nvrtcCreateProgram, create)                                                                  \
    X(nvrtcDestroyProgram, destroy)                                                                \
    X(nvrtcAddNameExpression, add_name)                                                            \
    X(nvrtcSetFlowCallback, set_callback)                                                          \
    X(nvrtcCompileProgram, compile_program)                                                        \
    X(nvrtcGetLoweredName, get_lowered_name)                                                       \
    X(nvrtcGetPCHCreateStatus, get_pch_status)                                                     \
    X(nvrtcGetProgramLog, get_output)                                                              \
    X(nvrtcGetProgramLogSize, get_output)                                                          \
    X(nvrtcGetCUBIN, get_output)                                                                   \
    X(nvrtcGetCUBINSize, get_output)                                                               \
    X(nvrtcGetPTX, get_output)                                                                     \
    X(nvrtcGetPTXSize, get_output)                                                                 \
    X(nvrtcGetLTOIR, get_output)                                                                   \
    X(nvrtcGetLTOIRSize, get_output)                                                               \
    X(nvrtcGetNVVM, get_output)                                                                    \
    X(nvrtcGetNVVMSize, get_output)                                                                \
    X(nvrtcGetOptiXIR, get_output)                                                                 \
    X(nvrtcGetOptiXIRSize, get_output)                                                             \
    X(nvrtcGetTileIR, get_output)                                                                  \
    X(nvrtcGetTileIRSize, get_output)

/* Those that neither change a compile nor need its result. The private __nvrtcCPEx makes programs
 * that the preload does not know, and so leaves in the process. */
#define PLAIN_EXPORTS(X)                                                                           \
    X(nvrtcVersion, NULL)                                                                          \
    X(nvrtcGetErrorString, NULL)                                                                   \
    X(nvrtcGetNumSupportedArchs, NULL)                                                             \
    X(nvrtcGetSupportedArchs, NULL)                                                                \
    X(nvrtcGetPCHHeapSize, NULL)                                                                   \
    X(nvrtcSetPCHHeapSize, NULL)                                                                   \
    X(nvrtcGetPCHHeapSizeRequired, NULL)                                                           \
    X(nvrtcGetBundledHeadersInfo, NULL)                                                            \
    X(nvrtcInstallBundledHeaders, NULL)                                                            \
    X(nvrtcRemoveBundledHeaders, NULL)                                                             \
    X(__nvrtcCPEx, NULL)                                                                           \
    X(__nvrtcNvvmHandle, NULL)
