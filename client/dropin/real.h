/* The real NVRTC. It is loaded at the first call, so a process that never compiles pays nothing. */
#pragma once

#include <limits.h>

#include "client/dropin/nvrtc.h"
#include "proto/build_id.h"

/* A function that the library lacks is NULL; all are, if there is no library. */
struct real {
    char path[PATH_MAX];
    char build_id[BUILD_ID_SIZE];
    const char *(*nvrtcGetErrorString)(int);
#define X(name, parameters, ...) int(*name) parameters; // NOLINT(bugprone-macro-parentheses)
    FORWARDED(X)
    HANDLED(X)
#undef X
#define X(kind, type)                                                                              \
    int (*nvrtcGet##kind##Size)(nvrtc_handle, size_t *);                                           \
    int (*nvrtcGet##kind)(nvrtc_handle, char *);
    OUTPUTS(X)
#undef X
};

const struct real *real(void);

#define REAL(name, ...) (real()->name ? real()->name(__VA_ARGS__) : NVRTC_ERROR_INTERNAL_ERROR)
