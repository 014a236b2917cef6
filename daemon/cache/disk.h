/* The disk tier. Its operations run off the loop, one at a time and in order. If one takes
 * too long, the disk counts as stalled until it is over, and look-ups find nothing. */
#pragma once

#include "daemon/cache/database.h"

struct disk;

struct disk *disk_open(const char *folder, size_t limit);
/* The loop runs on until what is queued has been written. Takes NULL. */
void disk_close(struct disk *disk);
/* As of the last operation that has finished. */
const struct database_status *disk_status(const struct disk *disk);

/* Takes the fetch, and finishes it from the loop. False, with nothing done, while it is stalled. */
bool disk_get(struct disk *disk, struct fetch *fetch);
void disk_put(struct disk *disk, struct entry *entry);
/* Cheap enough for every hit. */
void disk_touch(struct disk *disk, struct entry *entry);
void disk_clear(struct disk *disk, const struct tenant *tenant);
