/* Tells a fault of the input from one of the service. Only the first may be cached, or handed to a
 * program as its own error. */
#pragma once

#include "daemon/worker/work.h"

/* Corrects the outcome of a failed job whose log does not clearly blame its input. */
void blame_check(struct work *work);
/* The stricter check for NVRTC, which logs each error of the source's. */
void blame_compile(struct work *work);
