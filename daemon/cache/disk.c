#include "daemon/cache/disk.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/loop.h"

/* Past this, a disk that does not keep up loses writes, and the daemon keeps its memory. */
#define MOST_QUEUED_BYTES (256 * MIB)

/* Past this, uses go unnoted, so that they do not delay look-ups. */
#define BUSY_BYTES MIB

enum {
    PATIENCE_MS = 2000,
    TOUCH_EVERY_MS = 60 * 1000 /* since another daemon's stores evict too */
};

struct operation {
    struct link link;
    uint64_t queued_at;
    struct fetch *fetch;            /* the caller's; NULL once it has been finished */
    struct database_operation work; /* with the copy of it that the thread fills */
};

struct disk {
    const char *folder;
    struct database *database;
    struct database_status status;
    struct link queue;
    struct operation *running; /* or NULL */
    size_t queued_bytes;
    uint64_t puts;
    struct timer *deadline;
    bool stalled, closing;
};

static void run_next(struct disk *disk);

static void perform(void *context)
{
    struct disk *disk = context;
    database_perform(disk->database, &disk->running->work);
}

static void update_status(struct disk *disk, const struct database_status *status)
{
    if (status->damaged > disk->status.damaged)
        log_warning("%s: the cache on disk was damaged; what is lost will be built again",
                    disk->folder);
    bool changed = strcmp(status->problem, disk->status.problem) != 0;
    if (changed && status->problem[0])
        log_warning("%s: the cache on disk takes nothing new (%s); going on from memory",
                    disk->folder, status->problem);
    else if (changed)
        log_line("%s: the cache on disk works again", disk->folder);
    disk->status = *status;
}

static void free_if_done(struct disk *disk)
{
    if (disk->closing && !disk->running) {
        database_free(disk->database);
        timer_free(disk->deadline);
        free(disk);
    }
}

static void finish_fetch(struct operation *operation)
{
    struct fetch *fetch = operation->fetch;
    operation->fetch = NULL;
    if (fetch)
        fetch_finish(fetch);
}

/* The running operation is the oldest, so this is also the deadline of each that is queued. */
static void on_deadline(void *context)
{
    struct disk *disk = context;
    struct database_status status = disk->status;
    snprintf(status.problem, sizeof status.problem, "stalled: no answer within %d seconds",
             PATIENCE_MS / 1000);
    update_status(disk, &status);
    disk->stalled = true;
    finish_fetch(disk->running);
    LIST_EACH (operation, struct operation, link, &disk->queue) {
        if (operation->work.verb == DATABASE_GET) {
            list_remove(&operation->link);
            finish_fetch(operation);
            free(operation);
        }
    }
}

static void enqueue(struct disk *disk, struct operation wanted)
{
    if (wanted.work.entry && disk->queued_bytes > MOST_QUEUED_BYTES)
        return;
    if (wanted.work.entry)
        disk->queued_bytes += entry_footprint(entry_hold(wanted.work.entry));
    struct operation *operation = NEW(struct operation);
    *operation = wanted;
    operation->queued_at = loop_now();
    list_append(&disk->queue, &operation->link);
    run_next(disk);
}

static void on_performed(void *context)
{
    struct disk *disk = context;
    struct operation *operation = disk->running;
    timer_stop(disk->deadline);
    disk->stalled &= !list_empty(&disk->queue);
    if (!disk->stalled)
        update_status(disk, database_status(disk->database));
    if (operation->fetch) {
        operation->work.fetch.done = operation->fetch->done; /* which may have been cleared */
        *operation->fetch = operation->work.fetch;
        operation->work.fetch.found.count = 0;
    }
    finish_fetch(operation);
    entries_release(&operation->work.fetch.found);
    if (operation->work.entry)
        disk->queued_bytes -= entry_footprint(operation->work.entry);
    entry_release(operation->work.entry);
    free(operation);
    /* A cache that is far over its bound shrinks in small steps, and look-ups go in between. */
    if (list_empty(&disk->queue) && !disk->closing && database_needs_trim(disk->database))
        enqueue(disk, (struct operation){.work = {.verb = DATABASE_TRIM}});
    disk->running = NULL;
    run_next(disk);
    free_if_done(disk);
}

static void run_next(struct disk *disk)
{
    if (disk->running || list_empty(&disk->queue))
        return;
    disk->running = LIST_FIRST(struct operation, link, &disk->queue);
    list_remove(&disk->running->link);
    uint64_t waited = loop_now() - disk->running->queued_at;
    timer_start(disk->deadline, waited < PATIENCE_MS ? PATIENCE_MS - waited : 0);
    loop_offload(SIZE_MAX, perform, on_performed, disk);
}

struct disk *disk_open(const char *folder, size_t limit)
{
    struct disk *disk = NEW(struct disk);
    disk->folder = folder;
    disk->database = database_new(folder, limit);
    disk->deadline = timer_new(on_deadline, disk);
    list_init(&disk->queue);
    enqueue(disk, (struct operation){.work = {.verb = DATABASE_OPEN}});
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

bool disk_get(struct disk *disk, struct fetch *fetch)
{
    if (!disk->stalled)
        enqueue(disk, (struct operation){.fetch = fetch, .work = {DATABASE_GET, .fetch = *fetch}});
    return !disk->stalled;
}

/* It moves on whenever something may have been evicted. An entry that was just read has 0. */
static uint64_t epoch(const struct disk *disk)
{
    return 1 + disk->puts + loop_now() / TOUCH_EVERY_MS;
}

void disk_put(struct disk *disk, struct entry *entry)
{
    disk->puts++;
    entry->touched = epoch(disk);
    enqueue(disk, (struct operation){.work = {.verb = DATABASE_PUT, .entry = entry}});
}

/* An entry's place needs saying once in an epoch. */
void disk_touch(struct disk *disk, struct entry *entry)
{
    if (entry->touched == epoch(disk) || disk->queued_bytes > BUSY_BYTES)
        return;
    entry->touched = epoch(disk);
    enqueue(disk, (struct operation){.work = {.verb = DATABASE_TOUCH, .entry = entry}});
}

void disk_clear(struct disk *disk, const struct tenant *tenant)
{
    enqueue(disk, (struct operation){.work = {.verb = DATABASE_CLEAR, .tenant = *tenant}});
}
