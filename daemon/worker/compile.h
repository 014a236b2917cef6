/* Compile jobs: what goes around a run of NVRTC, and what may be said of its result. */
#pragma once

#include "daemon/worker/work.h"

void compile_run(struct work *work);
void compile_exact(struct work *work);
void compile_pch(struct work *work);
/* From now on, a compile fails if it needs what the report has turned off. */
void compile_restrict(const struct report *report);
