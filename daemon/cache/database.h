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

struct database_operation {
    enum {
        DATABASE_OPEN,
        DATABASE_GET,
        DATABASE_PUT,
        DATABASE_TOUCH,
        DATABASE_CLEAR,
        DATABASE_TRIM /* evicts a few entries, if the file is over its bound */
    } verb;
    struct fetch fetch;   /* to fill */
    struct entry *entry;  /* to put or touch */
    struct tenant tenant; /* to clear */
};

struct database;

/* Touches nothing until it is first used. `folder` must outlast it. */
struct database *database_new(const char *folder, size_t limit);
void database_free(struct database *database);
const struct database_status *database_status(const struct database *database);

void database_perform(struct database *database, struct database_operation *operation);
/* This one does not block. */
bool database_needs_trim(const struct database *database);
