/* What a running compile has learned of its client's files. It becomes the result's manifest. */
#pragma once

#include "daemon/base/table.h"
#include "daemon/cache/entry.h"
#include "daemon/step/aliases.h"
#include "proto/error.h"

struct sighting {
    struct node node;
    struct manifest_item item;
    struct stamp stamp;
    struct blob *content; /* NULL unless it is a file */
};

struct record {
    struct arena *arena;
    struct sighting **sightings; /* in the order in which they were asked for */
    size_t count, capacity;
    size_t bytes;
    bool timed;
    struct table by_path;
    struct aliases aliases;
};

/* Its arena is its one owner; hold and release that. */
struct record *record_new(bool timed);
const struct sighting *record_find(const struct record *record, const char *path);
/* Holds `content`. It and `digest` are NULL unless the stamp is a file's. NULL past a limit. */
const struct sighting *record_add(struct record *record, const char *path,
                                  const struct stamp *stamp, const struct digest *digest,
                                  struct blob *content, struct error *error);
/* The frame that tells a worker of it. */
struct buffer sighting_frame(const struct sighting *sighting);

/* The entry for what a worker delivered after it had read this record's files; NULL if the outcome
 * is malformed. May run off the loop, if nothing is added meanwhile. */
struct entry *record_entry(const struct record *record, const struct job *job,
                           const struct digest *key, uid_t scope, struct bytes outcome);
