/* Typed JIT options, put in each tool's words or refused by name. */
#pragma once

#include "daemon/build/request.h"

enum tool {
    TOOL_NVRTC,
    TOOL_NVJITLINK,
    TOOL_DRIVER
};

/* Whether the option asks for anything. A switch that is false does not. */
bool translate_is_on(const struct request *request, enum jit_key key);
/* Refuses each option that would have no effect, given the `stages` that the whole build runs. */
bool translate_check(const struct request *request, unsigned stages, struct error *error);
/* Adds the options that bear on `stages`, the ones that this run of `tool` goes through. */
bool translate(const struct request *request, enum tool tool, unsigned stages, struct strings *out,
               struct error *error);
