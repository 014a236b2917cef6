/* What the preload does for each of NVRTC's functions. */
#pragma once

#include "client/preload/common/entry.h"

/* The wrapper for what this call of dlsym() would find in an NVRTC. NULL if it finds something else
 * or nothing, and should go on. */
void *lookup_wrapped(struct call *call);
