/* One function of one loaded NVRTC, and the entry point that wraps it. */
#pragma once

#include <stdbool.h>

#include "client/preload/common/entry.h"
#include "client/preload/nvrtc/library.h"
#include "proto/nvrtc.h"

/* What a wrapper returns to have the real function called. */
#define PASS_ON (-1)

struct function;
typedef int wrapper(const struct function *function, void *const *arguments);

struct function {
    struct library *library;
    const char *name;
    void *real;
    wrapper *wrap; /* or NULL */
};

/* NULL if the library has no such function. */
const struct function *function_of(struct library *library, const char *name);
/* What the program is to call. */
void *function_address(const struct function *function);
/* Runs the wrapper, and returns as the enter_*() functions do. A function that is NULL fails. */
void *function_enter(const struct function *function, struct call *call);
