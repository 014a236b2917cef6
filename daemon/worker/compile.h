/* Compile jobs: what goes around a run of NVRTC, and what may be said of its result. */
#pragma once

#include "daemon/worker/work.h"

/* Corrects the outcome of a failed job whose log does not clearly blame its input. Only a fault of
 * the input may be cached, or handed to a program as its own error. */
void blame_check(struct work *work);

void compile_run(struct work *work);
void compile_exact(struct work *work);
void compile_pch(struct work *work);
/* From now on, a compile fails if it needs what the report has turned off. */
void compile_restrict(const struct report *report);
