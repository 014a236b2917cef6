/* A toolkit's start-up test: checks each thing that cupj assumes of its NVRTC, so that a release
 * which behaves otherwise loses a feature and gives no wrong result. */
#pragma once

#include "daemon/job/frames.h"

/* Fills in the report's versions and what is off; or its problem, if nothing compiles. Of all its
 * compiles, only one with no special option runs in this process, which the workers inherit. */
void selftest_run(struct report *report);
