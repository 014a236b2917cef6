#include "daemon/nvrtc/pch.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/base/descriptor.h"
#include "daemon/cache/entry.h"
#include "daemon/toolkit/toolkits.h"

enum {
    MOST_KNOWN = 1024, /* in any state; each that is ready holds a descriptor */
    SWEEP_EVERY_MS = 60 * 1000,
    KEEP_UNUSED_MS = 60 * 60 * 1000,
    KEEP_USELESS_MS = 60 * 1000 /* the user may have mended the header */
};

struct pch *pch_hold(struct pch *pch)
{
    pch->holders++;
    return pch;
}

static void release_record(struct served **record)
{
    if (*record)
        arena_release((*record)->arena);
    *record = NULL;
}

void pch_release(struct pch *pch)
{
    if (!pch || --pch->holders)
        return;
    descriptor_close(&pch->fd);
    entry_release(pch->entry);
    release_record(&pch->record);
    free(pch);
}

static void stop_making(struct pch *pch, enum pch_state state)
{
    pool_cancel(pch->store->pool, &pch->task);
    fork_server_release(pch->task.server);
    arena_release(pch->job->arena);
    release_record(&pch->source);
    free(pch->wanted);
    pch->wanted = NULL;
    pch->state = state;
    pch->used_at = loop_now();
    if (state != PCH_READY) {
        descriptor_close(&pch->fd);
        release_record(&pch->record);
    }
}

static void wake_waiters(struct pch *pch)
{
    pch_hold(pch);
    for (struct waiter *waiter;
         pch->state != PCH_MAKING && (waiter = LIST_FIRST(struct waiter, link, &pch->waiters));) {
        list_remove(&waiter->link);
        waiter->wake(waiter);
    }
    pch_release(pch);
}

void pch_give_up(struct pch *pch, enum pch_state state)
{
    if (pch->state != PCH_MAKING)
        return;
    stop_making(pch, state);
    wake_waiters(pch);
}

void pch_drop(struct pch *pch)
{
    struct pch_store *store = pch->store;
    if (list_empty(&pch->use))
        return;
    list_remove(&pch->use);
    table_remove(&store->by_key, &pch->node);
    store->ready -= pch->state == PCH_READY;
    store->bytes -= pch->bytes;
    pch_give_up(pch, PCH_USELESS);
    pch_release(pch);
}

/* None of those being made, whose waiters would change the store under us. */
static void trim(struct pch_store *store)
{
    LIST_EACH (pch, struct pch, use, &store->by_use) {
        bool too_many = store->by_key.count > MOST_KNOWN,
             too_large = store->bytes > store->limit && pch->bytes;
        bool too_old = loop_now() - pch->used_at >
                       (pch->state == PCH_USELESS ? KEEP_USELESS_MS : KEEP_UNUSED_MS);
        if (pch->state != PCH_MAKING && (too_many || too_large || too_old))
            pch_drop(pch);
    }
    if (store->by_key.count && !timer_running(store->sweeper))
        timer_start(store->sweeper, SWEEP_EVERY_MS);
}

static void on_sweep(void *store)
{
    trim(store);
}

void pch_store_init(struct pch_store *store, struct pool *pool, size_t limit)
{
    *store =
        (struct pch_store){.pool = pool, .limit = limit, .sweeper = timer_new(on_sweep, store)};
    list_init(&store->by_use);
}

void pch_store_clear(struct pch_store *store, uid_t scope)
{
    LIST_EACH (pch, struct pch, use, &store->by_use)
        if ((pch->uid == scope || scope == SCOPE_SHARED) && list_empty(&pch->waiters))
            pch_drop(pch);
}

void pch_store_close(struct pch_store *store)
{
    pch_store_clear(store, SCOPE_SHARED);
    table_free(&store->by_key);
    timer_free(store->sweeper);
}

struct pch *pch_find(struct pch_store *store, const struct digest *key)
{
    struct node *node = table_first(&store->by_key, digest_number(key));
    while (node && !digest_equal(&OWNER(node, struct pch, node)->key, key))
        node = table_next(node);
    return node ? OWNER(node, struct pch, node) : NULL;
}

struct pch *pch_add(struct pch_store *store, const struct digest *key, uid_t uid)
{
    if (store->by_key.count >= MOST_KNOWN || !timer_running(store->sweeper))
        trim(store);
    struct pch *pch = NEW(struct pch);
    *pch = (struct pch){
        .holders = 1, .store = store, .key = *key, .uid = uid, .used_at = loop_now(), .fd = -1};
    list_init(&pch->waiters);
    list_append(&store->by_use, &pch->use);
    table_insert(&store->by_key, &pch->node, digest_number(key));
    if (!timer_running(store->sweeper))
        timer_start(store->sweeper, SWEEP_EVERY_MS);
    return pch;
}

int pch_open(struct pch *pch)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", pch->fd);
    pch->used_at = loop_now();
    if (!list_empty(&pch->use))
        list_move_to_end(&pch->store->by_use, &pch->use);
    return open(path, O_RDONLY | O_CLOEXEC);
}

static const struct served_path *copy_sighting(struct pch *pch, const char *path)
{
    static const struct served_path absent;
    struct error error;
    const struct served_path *seen =
        strcmp(path, pch->job->parts[0].name) == 0 ? &absent : served_find(pch->source, path);
    return seen ? served_add(pch->record, path, &seen->stamp, &seen->item.digest, seen->content,
                             &error)
                : NULL;
}

void pch_feed(struct pch *pch, bool ended)
{
    pch->source_ended |= ended;
    if (pch->state != PCH_MAKING || !pch->wanted)
        return;
    const struct served_path *sighting = served_find(pch->record, pch->wanted);
    if (sighting || (sighting = copy_sighting(pch, pch->wanted))) {
        free(pch->wanted);
        pch->wanted = NULL;
        pool_answer(&pch->task, served_frame(sighting));
    } else if (pch->source_ended) {
        pch_give_up(pch, PCH_SEEN);
    }
}

static void on_asked(struct task *task, const char *path)
{
    struct pch *pch = OWNER(task, struct pch, task);
    pch->wanted = memory_text(bytes_of(path));
    pch_feed(pch, false);
}

/* Sealed, no worker can change it under the others. Returns its size, or 0. */
static size_t seal(int fd)
{
    struct stat status;
    bool sealed =
        fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
    return sealed && fstat(fd, &status) == 0 ? (size_t)status.st_size : 0;
}

static void on_finished(struct task *task, struct delivery delivery)
{
    struct pch *pch = OWNER(task, struct pch, task);
    struct pch_store *store = pch->store;
    struct entry *entry =
        served_entry(pch->record, pch->job, &pch->key, pch->uid, delivery.outcome);
    buffer_free(&delivery.owner);
    size_t size = entry && entry->outcome.code == CODE_OK ? seal(pch->fd) : 0;
    size_t bytes = size ? size + pch->record->bytes + entry_footprint(entry) : 0;
    if (!bytes || bytes > store->limit) {
        entry_release(entry);
        pch_give_up(pch, PCH_USELESS);
        return;
    }
    stop_making(pch, PCH_READY);
    pch->entry = entry;
    store->bytes += pch->bytes = bytes;
    store->ready++;
    store->made++;
    list_move_to_end(&store->by_use, &pch->use);
    wake_waiters(pch);
    trim(store);
}

static void on_failed(struct task *task, const struct error *error)
{
    pch_give_up(OWNER(task, struct pch, task),
                error && error->code != CODE_BUSY ? PCH_USELESS : PCH_SEEN);
}

void pch_make(struct pch *pch, struct job *job, struct fork_server *server, struct served *source)
{
    pch->state = PCH_MAKING;
    pch->job = job;
    pch->fd = memfd_create("cupj-pch", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    pch->record = served_new(source->timed);
    pch->source = source;
    pch->source_ended = false;
    arena_hold(source->arena);
    /* Connection 0 is nobody's, so a user's makers together get one connection's share. */
    pch->task = (struct task){.server = fork_server_hold(server),
                              .name = job->parts[0].name,
                              .device = "",
                              .uid = pch->uid,
                              .frame = job_frame(job),
                              .fd = pch->fd,
                              .asked = on_asked,
                              .finished = on_finished,
                              .failed = on_failed};
    if (pch->fd < 0)
        pch_give_up(pch, PCH_SEEN);
    else
        pool_submit(pch->store->pool, &pch->task);
}
