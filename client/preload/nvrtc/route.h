/* Which daemon serves one NVRTC: the one at hand, or else the user's private one. */
#pragma once

#include "client/preload/common/libcupj.h"
#include "client/preload/nvrtc/library.h"

/* Builds `request` where the library is served. If NVRTC did not run to an end there, `why` says
 * why, and the result may be NULL. */
cupj_result *route_build(struct library *library, const cupj_request *request,
                         cupj_progress *progress, void *context, char why[WHY_SIZE]);
