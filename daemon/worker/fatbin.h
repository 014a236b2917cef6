/* Bundle jobs, through nvFatbin. */
#pragma once

#include "daemon/worker/work.h"

bool fatbin_load(const char *path, struct hasher *identity);
void fatbin_run(struct work *work);
