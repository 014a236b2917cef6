/* How a compile has to be put to NVRTC, for a precompiled header to fit it. */
#pragma once

#include "daemon/base/strings.h"

/* The texts that the daemon makes up have this in their names. A result that shows it is not what a
 * plain compile would give. */
#define PCH_MARK "cupj-precompiled-"
#define PCH_SOURCE_NAME PCH_MARK "headers.cu"
#define PCH_HEADER_PREFIX "/cupj/" PCH_MARK

struct shortcut {
    struct bytes opening; /* in place of the source's first `replaced` bytes */
    size_t replaced;
    struct strings options;                    /* in place of the job's */
    struct strings header_names, header_texts; /* beside the job's */
    struct bytes log;                          /* what the precompiled headers had to say */
};

struct job;

/* A job with the same seed and a source, options and headers as `shortcut` says. */
struct job *shortcut_apply(const struct shortcut *shortcut, const struct job *job);
void shortcut_encode(const struct shortcut *shortcut, struct buffer *out);
struct shortcut shortcut_decode(struct reader *reader, struct arena *arena);
