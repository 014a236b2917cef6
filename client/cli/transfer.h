/* Moving results: the subcommands export and import, and run's --export and --seed. */
#pragma once

#include <stdbool.h>

#define RECORDED_KINDS                                                                             \
    "only NVRTC's compiles and builds; for nvcc, the frameworks and the driver too, use `run "     \
    "--export`"

/* These complain on failure. */

/* Whether it can serve as a seed. */
bool transfer_check_seed(const char *path);
/* Names the file of `run --export`. It comes before anything slow, since another rank's results are
 * replaced if they were written by then. */
bool transfer_name_export(const char *pattern);
/* Returns true in the process that is to become the job. The first process stays as its parent,
 * writes what the job has used to that file, and exits as the job did. */
bool transfer_export_job(void);
