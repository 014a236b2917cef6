/* The job's summary. A process of its own prints it, since the job may close its standard error, be
 * linked statically, or be killed. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Sets up the tally for this process, which is about to become the job. `tenant` is the daemon's
 * word for it, or "". */
void summary_prepare(bool is_wanted, const char *tenant);
/* A warning for a tenant whose results do not last; or NULL. */
const char *summary_of_tenant(const char *tenant);

#define IS_JOB (-1)

/* Forks, and returns IS_JOB in the child. The parent closes all but standard error and the `kept`
 * descriptors, passes signals on and reaps orphans. It returns the job's status, as a shell gives
 * it, with signals blocked. */
int stay_as_parent(const int *kept, size_t count);
