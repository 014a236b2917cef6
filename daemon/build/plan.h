/* Decides what a request takes: its targets, and for each the jobs that make its image. */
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

/* Whether plan_make() will look at the GPUs, which the caller must then know first. */
bool plan_needs_gpus(const struct request *request, const struct report *toolkit);
/* Fills in a plan that has its request and its resources. */
bool plan_make(struct plan *plan, struct error *error);
/* A compile of `input` with its own options alone. */
struct job *plan_source(const struct plan *plan, const struct input *input, bool timed, bool lto);
/* The link of `parts`, which are the request's inputs with each source replaced by its code. */
struct job *plan_link(const struct plan *plan, const struct target *target, struct part *parts,
                      struct error *error);
