/* Which architectures a request asks for, and whether its inputs and the node can serve them. */
#pragma once

#include "daemon/build/plan.h"

bool targets_are_native(const struct request *request);
/* Sets the plan's targets, with their architectures only. */
bool targets_resolve(struct plan *plan, struct error *error);
/* Whether a link for `arch` takes code of that type from one of the input's modules. */
bool targets_take(const struct input *input, struct arch arch, enum input_type type);
/* Refuses an input that has nothing for `arch`. */
bool targets_check_input(const struct input *input, struct arch arch, struct error *error);
/* A GPU on which the daemon may have a context; if `count` is not 0, one that can load code for one
 * of `targets`. */
const struct device *targets_device(const struct plan *plan, const struct target *targets,
                                    size_t count, struct error *error);
