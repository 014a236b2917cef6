/* What the daemon calls each NVRTC that this client has brought it. Callers go on naming one by its
 * build id. The list only grows, so threads need no lock. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

struct names {
    struct name *_Atomic newest;
};

/* False if memory runs out. */
bool names_set(struct names *names, const char *build_id, const char *name);
/* `build_id` itself if it has no other name, or if `names` is NULL. */
const char *names_get(const struct names *names, const char *build_id);
void names_free(struct names *names);
