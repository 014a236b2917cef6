/* What both the worker and the preload know of NVRTC's interface. */
#pragma once

#include <stdbool.h>

enum {
    NVRTC_SUCCESS = 0,
    NVRTC_ERROR_INVALID_PROGRAM = 4,
    NVRTC_ERROR_INVALID_OPTION = 5,
    NVRTC_ERROR_COMPILATION = 6,
    NVRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION = 8,
    NVRTC_ERROR_NAME_EXPRESSION_NOT_VALID = 10,
    NVRTC_ERROR_INTERNAL_ERROR = 11,
    NVRTC_ERROR_NO_PCH_CREATE_ATTEMPTED = 13
};

enum {
    OUTPUT_TYPE_SIZE = 32
};

/* Each output has two functions, such as nvrtcGetTileIRSize and nvrtcGetTileIR, and is named after
 * them: "tileir". This gives the name for either of the two, and sets `sizes` for the first. False
 * if `function` does not have that form. */
bool nvrtc_output_type(const char *function, char type[OUTPUT_TYPE_SIZE], bool *sizes);
