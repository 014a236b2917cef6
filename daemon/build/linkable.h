/* Refuses, by name, what the toolkit's release cannot do. */
#pragma once

#include "daemon/build/plan.h"

bool linkable_check(const struct plan *plan, struct error *error);
/* Refuses each JIT option that NVRTC or nvJitLink would reject, ignore or crash on. `compiled` and
 * `linked` are the stages that each of the two runs for `target`. */
bool linkable_check_options(const struct plan *plan, const struct target *target, unsigned compiled,
                            unsigned linked, struct error *error);
