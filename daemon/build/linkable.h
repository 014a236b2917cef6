/* Refuses, by name, a link that the toolkit's nvJitLink cannot make. */
#pragma once

#include "daemon/build/plan.h"

bool linkable_check(const struct plan *plan, const struct target *target, struct error *error);
