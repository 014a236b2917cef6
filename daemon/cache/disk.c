#include "daemon/cache/disk.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/loop.h"

/* Past this, a disk that does not keep up loses writes, and the daemon keeps its memory. */
#define MOST_QUEUED_BYTES (256 * MIB)

/* Past this, uses go unnoted, so that they do not delay look-ups. */
#define BUSY_BYTES MIB

enum verb {
    OPEN,
    GET,
    PUT,
    TOUCH,
    CLEAR
};

struct operation {
    struct link link;
    enum verb verb;
    struct fetch *fetch;
    struct entry *entry;
    uid_t scope;
};

struct disk {
    const char *folder;
    struct database *database;
    struct database_status status;
    struct link queue;
    struct operation *running; /* or NULL */
    size_t queued_bytes;
    uint64_t puts;
    bool closing;
};

static void run_next(struct disk *disk);

static void perform(void *context)
{
    struct disk *disk = context;
    const struct operation *operation = disk->running;
    switch (operation->verb) {
    case OPEN:
        database_open(disk->database);
        break;
    case GET:
        database_get(disk->database, operation->fetch);
        break;
    case PUT:
        database_put(disk->database, operation->entry);
        break;
    case TOUCH:
        database_touch(disk->database, operation->entry);
        break;
    case CLEAR:
        database_clear(disk->database, operation->scope);
        break;
    }
}

static void update_status(struct disk *disk)
{
    const struct database_status *status = database_status(disk->database);
    if (status->damaged > disk->status.damaged)
        log_line("%s: the cache on disk was damaged; what is lost will be built again",
                 disk->folder);
    if (strcmp(status->problem, disk->status.problem) != 0)
        log_line("%s: the cache on disk %s%s%s", disk->folder,
                 status->problem[0] ? "takes nothing new (" : "works again", status->problem,
                 status->problem[0] ? "); going on from memory" : "");
    disk->status = *status;
}

static void free_if_done(struct disk *disk)
{
    if (disk->closing && !disk->running) {
        database_free(disk->database);
        free(disk);
    }
}

static void on_performed(void *context)
{
    struct disk *disk = context;
    struct operation *operation = disk->running;
    update_status(disk);
    if (operation->fetch)
        fetch_finish(operation->fetch);
    if (operation->entry)
        disk->queued_bytes -= entry_footprint(operation->entry);
    entry_release(operation->entry);
    free(operation);
    disk->running = NULL;
    run_next(disk);
    free_if_done(disk);
}

static void run_next(struct disk *disk)
{
    if (disk->running)
        return;
    disk->running = LIST_FIRST(struct operation, link, &disk->queue);
    if (disk->running) {
        list_remove(&disk->running->link);
        loop_offload(SIZE_MAX, perform, on_performed, disk);
    }
}

static void enqueue(struct disk *disk, struct operation wanted)
{
    if (wanted.entry && disk->queued_bytes > MOST_QUEUED_BYTES)
        return;
    if (wanted.entry)
        disk->queued_bytes += entry_footprint(entry_hold(wanted.entry));
    struct operation *operation = NEW(struct operation);
    *operation = wanted;
    list_append(&disk->queue, &operation->link);
    run_next(disk);
}

struct disk *disk_open(const char *folder, size_t limit)
{
    struct disk *disk = NEW(struct disk);
    disk->folder = folder;
    disk->puts = 1; /* an entry that was just read has 0 */
    disk->database = database_new(folder, limit);
    list_init(&disk->queue);
    enqueue(disk, (struct operation){.verb = OPEN});
    return disk;
}

void disk_close(struct disk *disk)
{
    if (!disk)
        return;
    disk->closing = true;
    free_if_done(disk);
}

const struct database_status *disk_status(const struct disk *disk)
{
    return &disk->status;
}

void disk_get(struct disk *disk, struct fetch *fetch)
{
    enqueue(disk, (struct operation){.verb = GET, .fetch = fetch});
}

void disk_put(struct disk *disk, struct entry *entry)
{
    entry->touched = ++disk->puts;
    enqueue(disk, (struct operation){.verb = PUT, .entry = entry});
}

/* Only a store evicts, so an entry's place needs saying once between two stores. */
void disk_touch(struct disk *disk, struct entry *entry)
{
    if (entry->touched == disk->puts || disk->queued_bytes > BUSY_BYTES)
        return;
    entry->touched = disk->puts;
    enqueue(disk, (struct operation){.verb = TOUCH, .entry = entry});
}

void disk_clear(struct disk *disk, uid_t scope)
{
    enqueue(disk, (struct operation){.verb = CLEAR, .scope = scope});
}
