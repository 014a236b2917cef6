/* One run of NVRTC. */
#pragma once

#include "daemon/job/layout.h"
#include "daemon/worker/work.h"

enum {
    NVRTC_SUCCESS = 0,
    NVRTC_ERROR_INVALID_OPTION = 5,
    NVRTC_ERROR_COMPILATION = 6,
    NVRTC_ERROR_NAME_EXPRESSION_NOT_VALID = 10
};

/* False, with the report's problem set, on failure. */
bool nvrtc_load(const struct layout *layout, struct report *report);

/* Compiles the work's job with `extra` options after its own. Sets the log, the NVRTC status, the
 * lowered names and the outputs anew. False if NVRTC failed, or made no precompiled header where
 * the job is to make one. */
bool nvrtc_run(struct work *work, const struct strings *extra);
const char *nvrtc_status_name(unsigned status);
