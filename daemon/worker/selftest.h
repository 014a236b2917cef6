/* A toolkit's start-up test: checks each thing that cupj assumes of its NVRTC, so that a release
 * which behaves otherwise loses a feature and gives no wrong result. */
#pragma once

#include "daemon/job/frames.h"

/* First, one compile with no special option. It fills in the report's versions, or else its
 * problem. What NVRTC loads at its first compile, no worker then has to. */
bool selftest_compile(struct report *report);
/* The same in a fork, for a user's NVRTC. */
bool selftest_compile_apart(struct report *report);
/* Then the rest, each in a fork. Fills in what is off. */
void selftest_run(struct report *report);
