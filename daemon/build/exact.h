/* An exact build: one compile that gets its source, options and headers untouched. The drop-in
 * asks for these. */
#pragma once

#include "daemon/build/plan.h"

bool exact_check(struct request *request, struct error *error);
void exact_plan(struct plan *plan);
