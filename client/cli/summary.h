/* The job's summary. A process of its own prints it, since the job may close its standard error, be
 * linked statically, or be killed. */
#pragma once

#include <stdbool.h>

/* Sets up the tally for this process, which is about to become the job. `tenant` is the daemon's
 * word for it, or "". */
void summary_prepare(bool is_wanted, const char *tenant);
