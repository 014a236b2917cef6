/* From a request to its message. */
#pragma once

#include "client/lib/names.h"
#include "client/lib/request.h"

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
