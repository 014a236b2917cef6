/* The libc functions that the drop-in defines. They run in every process under `cupj-client run`,
 * some before libc or a sanitizer is ready, and do what libc's do unless NVRTC is involved. */
#pragma once

#include <stdbool.h>

/* dlsym() as it would be without the drop-in. */
void *next_dlsym(void *handle, const char *name);
/* Whether `name` starts as NVRTC's functions do. */
bool is_nvrtc_name(const char *name);
