/* A request's JIT options, put in each tool's words or refused by name. */
#pragma once

#include "daemon/build/request.h"
#include "daemon/build/targets.h"

enum tool {
    TOOL_NVRTC,
    TOOL_NVJITLINK,
    TOOL_DRIVER
};

/* Refuses each option that would have no effect, given the `stages` that the whole build runs. */
bool translate_check(const struct request *request, unsigned stages, struct error *error);
/* Adds the options that bear on `stages`, the ones that this run of `tool` goes through. */
bool translate(const struct request *request, enum tool tool, unsigned stages, struct strings *out,
               struct error *error);
/* Refuses each JIT option that NVRTC or nvJitLink would reject, ignore or crash on. `compiled` and
 * `linked` are the stages that each of the two runs for `target`. */
bool translate_check_release(const struct plan *plan, const struct target *target,
                             unsigned compiled, unsigned linked, struct error *error);
