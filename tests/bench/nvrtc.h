/* NVRTC in this process: the baseline. */
#pragma once

#include <stdbool.h>

/* The caller frees `log`. */
struct nvrtc_outcome {
    bool compiled;
    char *log;
};

/* Loads the library, or does nothing if one is loaded. */
void nvrtc_load(const char *library);
/* Whether it is `major`.`minor` or later. */
bool nvrtc_is_at_least(int major, int minor);
/* Compiles a source and fetches its cubin, as a user would. */
struct nvrtc_outcome nvrtc_compile(const char *name, const char *source, const char *const *options,
                                   int option_count);
