/* What the daemon calls each NVRTC that this client has provided. Callers go on naming one by its
 * build id, and by its path where two have one id. The list only grows, so threads need no lock. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

struct names {
    struct name *_Atomic newest;
};

/* False if memory runs out. */
bool names_set(struct names *names, const char *build_id, const char *library, const char *name);
/* `build_id` itself if it has no other name, or if `names` is NULL. `library` may be NULL. */
const char *names_get(const struct names *names, const char *build_id, const char *library);
void names_free(struct names *names);
