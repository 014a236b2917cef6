/* How a request is checked and planned, as a row for each purpose. */
#pragma once

#include "daemon/planner/plan.h"

struct recipe {
    /* Checks and hashes the inputs. It may change their bytes, and may run off the loop. */
    bool (*check)(struct request *request, struct error *error);
    /* Whether plan() will look at the GPUs, which must then be known first. NULL for never. */
    bool (*needs_gpus)(const struct request *request, const struct report *toolkit);
    bool (*plan)(struct plan *plan, struct error *error);
    bool compiles_only; /* the build ends before its links */
};

const struct recipe *recipe_of(const struct request *request);
/* What every request must pass, and then its recipe's check. */
bool recipe_check(struct request *request, struct error *error);
