/* Every path that a compile asked its client for, and what was there. A result is good for any
 * client for whom its manifest holds. */
#pragma once

#include "daemon/base/arena.h"
#include "daemon/base/digest.h"

struct manifest_item {
    const char *path;
    uint32_t kind;  /* enum stamp_kind; the rest is for STAMP_FILE only */
    uint32_t alias; /* the first item that is the same file: #pragma once tells links from copies */
    uint64_t size;
    int64_t mtime_ns; /* 0 unless the manifest is timed */
    struct digest digest;
};

struct manifest {
    bool timed; /* the result records the files' times */
    /* For a step whose key leaves out its source's folder: that folder, and whether the result
     * holds for no other. */
    struct bytes folder;
    bool tied;
    struct bytes paths; /* each with a NUL, ready to be sent */
    struct manifest_item *items;
    size_t count;
};

/* Does not read `paths`. */
void manifest_encode(const struct manifest *manifest, struct buffer *out);
/* The manifest points into the reader's bytes. */
void manifest_decode(struct manifest *manifest, struct reader *reader, struct arena *arena);
