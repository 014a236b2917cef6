/* The node's GPUs, as a short-lived worker found them. */
#pragma once

#include "daemon/job/outcome.h"
#include "daemon/pool/task.h"
#include "daemon/toolkit/toolkits.h"

struct gpus {
    struct device *devices;
    size_t count;
    char problem[768]; /* why there are none */

    struct tasks *tasks;
    struct toolkits *toolkits;
    struct deferred waiter;
    struct task *probe; /* or NULL */
    struct link holds;  /* the tasks that make a context under --gpu hold */
    bool probing;
    uint64_t probed_at;
};

void gpus_open(struct gpus *gpus, struct tasks *tasks, struct toolkits *toolkits);
void gpus_close(struct gpus *gpus);
/* If false, wait for the toolkits' `changed`, and ask again. */
bool gpus_known(struct gpus *gpus);
/* NULL if there is none with that UUID. */
const struct device *gpus_find(const struct gpus *gpus, const char *uuid);
