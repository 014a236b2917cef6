/* A request names one very build of NVRTC by an id, in hex. Both calls take a handle from dlopen().
 */
#pragma once

#include <stdbool.h>

#define BUILD_ID_SIZE 65

/* The GNU build id, if the library's program headers lead to one. */
bool build_id_in_headers(void *handle, char id[BUILD_ID_SIZE]);
/* The GNU build id, wherever it is; or, for a library with none, a checksum of its code. */
void build_id_of(void *handle, char id[BUILD_ID_SIZE]);
