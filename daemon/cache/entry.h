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
    struct digest name; /* what the key would be with no tenant in it */
    struct tenant tenant;
    struct bytes body; /* the two encodings, as every tier stores them */
    struct manifest manifest;
    struct outcome outcome;
    struct digest variant; /* of the manifest */
    bool is_stored;        /* by one of the steps that share it */

    /* Of the outcome's image. */
    struct digest image_digest;
    struct kernels kernels;
    bool relocatable;

    /* The memory tier's. */
    struct node node;
    struct link use, age;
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
/* The arena releases it as it goes. Returns the entry, which may be NULL. */
struct entry *entry_give_to(struct arena *arena, struct entry *entry);
size_t entry_footprint(const struct entry *entry);

/* Whether it has the shape of a result of this job. */
bool entry_fits(const struct entry *entry, const struct job *job);

/* A result travels between tenants as its name and its body. A key cannot be told from a name, so
 * what a tenant has imported lies under a key of its own, and each step looks under both. */

struct digest imported_key(const struct digest *name, const struct tenant *tenant);
/* NULL unless it is the result of a success. entry_adopt() must follow. May run off the loop. */
struct entry *entry_from_result(struct bytes result);
void entry_adopt(struct entry *entry, const struct tenant *tenant);
/* Whether it goes beyond the memory tier. */
bool entry_is_lasting(const struct entry *entry);

/* Takes `entry`, and drops it if there is no room. */
void entries_add(struct entries *entries, struct entry *entry);
void entries_release(struct entries *entries);

/* A look-up in a slower tier. */
struct fetch {
    struct link link; /* among those that wait for the same */
    struct digest key, name;
    struct tenant tenant;
    /* These are for the disk alone. */
    bool has_importer; /* what that tenant has imported under the name is wanted too */
    struct tenant importer;
    bool takes_next;  /* sets `key` to the tenant's next, if it has one, and looks that up */
    uint64_t unnamed; /* if it has none: its entries that this passes over */
    bool is_answered;

    struct entries found;
    size_t offered;                    /* how many the tier had, good or not */
    void (*done)(struct fetch *fetch); /* may take from `found` */
    void *context;
};

/* Calls done(), and frees the fetch. */
void fetch_finish(struct fetch *fetch);
/* No callback follows. Clears `*fetch`, which may be NULL already. */
void fetch_cancel(struct fetch **fetch);
