/* The disk tier's SQLite file. These calls block, and one thread at a time makes them. Several
 * daemons of one user may have the file open.
 *
 * No failure here is anyone else's: the call does nothing, and `problem` says why. */
#pragma once

#include "daemon/cache/entry.h"

struct database_status {
    char problem[256]; /* or "" */
    uint64_t entries, bytes, damaged;
};

struct database;

/* Touches nothing until it is first used. */
struct database *database_new(const char *folder, size_t limit);
void database_free(struct database *database);
const struct database_status *database_status(const struct database *database);

void database_open(struct database *database);
void database_get(struct database *database, struct fetch *fetch);
void database_put(struct database *database, const struct entry *entry);
void database_touch(struct database *database, const struct entry *entry);
void database_clear(struct database *database, const struct tenant *tenant);
/* Evicts a few entries, if the file is over its bound. */
void database_trim(struct database *database);
/* This one does not block. */
bool database_needs_trim(const struct database *database);
