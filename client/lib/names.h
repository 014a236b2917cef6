/* What the daemon calls each NVRTC that this client has provided. Callers go on naming one by its
 * build id, and by its path where two have one id. The list only grows, so threads need no lock. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

struct nvrtc_names {
    struct name *_Atomic newest;
};

/* False if memory runs out. */
bool nvrtc_names_set(struct nvrtc_names *names, const char *build_id, const char *library,
                     const char *name);
/* `build_id` itself if it has no other name, or if `names` is NULL. `library` may be NULL. */
const char *nvrtc_names_get(const struct nvrtc_names *names, const char *build_id,
                            const char *library);
void nvrtc_names_free(struct nvrtc_names *names);
