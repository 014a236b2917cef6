/* Decides what a request takes: its targets, and for each the jobs that make its image. */
#pragma once

#include "daemon/build/targets.h"

/* Whether plan_make() will look at the GPUs, which the caller must then know first. */
bool plan_needs_gpus(const struct request *request, const struct report *toolkit);
/* Fills in a plan that has its request and its resources. */
bool plan_make(struct plan *plan, struct error *error);
/* The link of `parts`, which are the request's inputs with each source replaced by its code. */
struct job *plan_link(const struct plan *plan, const struct target *target, struct part *parts,
                      struct error *error);

/* An exact build: one compile that gets its source, options and headers untouched. The preload
 * asks for these. */

bool exact_check(struct request *request, struct error *error);
void exact_plan(struct plan *plan);
