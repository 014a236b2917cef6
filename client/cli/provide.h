/* Gets a daemon that has one very build of NVRTC, and a drop-in to go with it. */
#pragma once

#include <limits.h>

#include "client/cli/session.h"
#include "proto/build_id.h"

struct nvrtc {
    char path[PATH_MAX];
    char build_id[BUILD_ID_SIZE];
    char dropin[PATH_MAX]; /* what to preload */
};

/* Loads the library at `path`, and sets up the drop-in for it. Complains on failure. */
bool provide_dropin(struct nvrtc *nvrtc, const char *path);
/* Whether the session's daemon has this build. */
bool provide_is_served(struct session *session, const char *build_id);
/* Makes it so, if need be by turning the session to the private daemon. Complains on failure. */
bool provide_daemon(struct session *session, const struct nvrtc *nvrtc);
