/* What a running compile has learned of its client's files. It becomes the result's manifest. */
#pragma once

#include "daemon/base/blob.h"
#include "daemon/base/table.h"
#include "daemon/cache/entry.h"
#include "daemon/files/aliases.h"
#include "daemon/job/kind.h"
#include "proto/error.h"

struct served_path {
    struct node node;
    struct manifest_item item;
    struct stamp stamp;
    struct blob *content; /* NULL unless it is a file */
};

struct served {
    struct arena *arena;
    struct served_path **paths; /* in the order in which they were asked for */
    size_t count, capacity;
    size_t bytes;
    bool timed;
    struct table by_path;
    struct aliases aliases;
};

/* Its arena is its one owner; hold and release that. */
struct served *served_new(bool timed);
const struct served_path *served_find(const struct served *served, const char *path);
/* Holds `content`. It and `digest` are NULL unless the stamp is a file's. NULL past a limit. */
const struct served_path *served_add(struct served *served, const char *path,
                                     const struct stamp *stamp, const struct digest *digest,
                                     struct blob *content, struct error *error);
/* The frame that tells a worker of it. */
struct buffer served_frame(const struct served_path *path);

/* The entry for what a worker delivered after it had read these files; NULL if the outcome
 * is malformed. May run off the loop, if nothing is added meanwhile. */
struct entry *served_entry(const struct served *served, const struct job *job,
                           const struct digest *key, const struct tenant *tenant,
                           struct bytes outcome);
