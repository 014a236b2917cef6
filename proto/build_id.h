/* A request names an NVRTC build by its GNU build id. */
#pragma once

#include <stdbool.h>

#define BUILD_ID_SIZE 65

/* The id, in hex, of the library that dlopen() gave `handle` for. False if it has none. */
bool build_id_of(void *handle, char id[BUILD_ID_SIZE]);
