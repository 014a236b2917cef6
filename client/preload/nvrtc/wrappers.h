/* What the drop-in does for each of NVRTC's functions. */
#pragma once

#include "client/preload/nvrtc/function.h"

/* NULL for a function that needs none. One that cupj has never heard of gets a careful one. */
wrapper *wrapper_for(const char *name);
bool wrapper_knows(const char *name);
