/* A step's result: a manifest and an outcome. A key has several entries where clients' files
 * differ. */
#pragma once

#include "daemon/base/digest.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/base/table.h"
#include "daemon/base/tenant.h"
#include "daemon/image/image.h"
#include "daemon/job/outcome.h"

struct manifest_item {
    const char *path;
    uint32_t kind;  /* enum stamp_kind; the rest is for STAMP_FILE only */
    uint32_t alias; /* the first item that is the same file: #pragma once tells links from copies */
    uint64_t size;
    int64_t mtime_ns; /* 0 unless the manifest is timed */
    struct digest digest;
};

/* Every path that a compile asked its client for, and what was there. A result is good for any
 * client for whom its manifest holds. */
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

enum {
    MOST_VARIANTS = 8
};

struct entry {
    struct arena *arena;
    struct digest key;
    struct tenant tenant;
    struct bytes body; /* the two encodings, as every tier stores them */
    struct manifest manifest;
    struct outcome outcome;
    struct digest variant; /* of the manifest */

    /* Of the outcome's image. */
    struct digest image_digest;
    struct kernels kernels;
    bool relocatable;

    /* The memory tier's. */
    struct node node;
    struct link use;
    uint64_t serial;
    uint64_t touched; /* the disk tier's epoch, when it last heard of a use */
};

struct entries {
    struct entry *items[MOST_VARIANTS];
    size_t count;
};

/* Takes `body`, which may be anything. NULL if it is malformed. May run off the loop. */
struct entry *entry_new(const struct digest *key, const struct tenant *tenant, struct buffer body);
struct entry *entry_hold(struct entry *entry);
void entry_release(struct entry *entry);
size_t entry_footprint(const struct entry *entry);

void entries_release(struct entries *entries);

/* A look-up in a slower tier. Whoever no longer wants the result clears `done`. */
struct fetch {
    struct digest key;
    struct tenant tenant;
    struct entries found;
    size_t offered;                    /* how many the tier had, good or not */
    void (*done)(struct fetch *fetch); /* may take from `found` */
    void *context;
};

/* Calls done(), and frees the fetch. */
void fetch_finish(struct fetch *fetch);
