/* From a request to its message. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "client/lib/request.h"

/* What the daemon calls each NVRTC that this client has provided. Callers go on naming one by its
 * build id, and by its path where two have one id. The list only grows, so threads need no lock. */
struct nvrtc_names {
    struct name *_Atomic newest;
};

/* False if memory runs out. */
bool nvrtc_names_set(struct nvrtc_names *names, const char *build_id, const char *library,
                     const char *name);
void nvrtc_names_free(struct nvrtc_names *names);

/* What a message says that its request does not. */
struct envelope {
    uint64_t id;
    const char *cwd;                    /* for a request that sets none; NULL if unknown */
    bool trusted;                       /* the daemon may be offered files */
    const struct nvrtc_names *toolkits; /* or NULL */
};

/* The caller owns `message`. */
bool encode_request(const cupj_request *request, const struct envelope *envelope,
                    struct buffer *message, struct error *error);
