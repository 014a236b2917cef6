/* Which architectures a request asks for, and whether its inputs and the node can serve them. */
#pragma once

#include "daemon/build/request.h"
#include "daemon/toolkit/gpus.h"

/* What the node offers a plan. */
struct resources {
    const struct report *toolkit;
    const struct report *driver;
    const struct gpus *gpus;
    bool contexts; /* the daemon may make them */
    bool placed;   /* a first try has ended in OUTCOME_NEEDS_PLACE */
};

struct target {
    struct arch arch;
    enum output output;
    struct job **compiles; /* one for each input, NULL where it is not a source */
    bool repeated;         /* an earlier target makes the same image */
    bool linked;           /* if not, it still is when its one compile turns out relocatable */
};

struct plan {
    const struct request *request;
    struct resources resources;
    struct target *targets;
    size_t target_count;
    size_t source_count; /* the compiles of each target */
    bool lto;
    bool driver_links;
};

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
