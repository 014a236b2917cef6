/* Which daemon serves one NVRTC: the one at hand, or else the user's private one. */
#pragma once

#include <stdint.h>

#include "client/lib/cupj.h"
#include "client/preload/common/report.h"

struct library;

/* Zero has not been looked for yet. Under the lock. */
struct route {
    cupj_client *client;    /* of a daemon that has the library; or NULL */
    int64_t look_again_at;  /* after a failure that took long, or would again */
    char refusal[WHY_SIZE]; /* why there is none */
};

/* Builds `request` where the library is served. If NVRTC did not run to an end there, `why` says
 * why, and the result may be NULL. */
cupj_result *route_build(struct library *library, const cupj_request *request,
                         cupj_progress *progress, void *context, char why[WHY_SIZE]);
