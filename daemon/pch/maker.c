#include "daemon/pch/maker.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/base/strings.h"

/* Of a log, for the names of macros. */
#define SEARCHED_BYTES (64 * KIB)

static void stop(struct pch *pch, enum pch_state state)
{
    task_free(pch->maker->task);
    arena_release(pch->maker->source->arena);
    free(pch->maker);
    pch->maker = NULL;
    pch->state = state;
    pch->used_at = loop_now();
    defer_announce(&pch->settled);
}

void pch_stop_maker(struct pch *pch, enum pch_state state)
{
    pch_forgive(pch); /* it was given no chance */
    stop(pch, state);
}

void pch_stop_gamble(struct pch_store *store)
{
    LIST_EACH (pch, struct pch, in_store, &store->all) {
        if (pch->maker && pch->times_seen == 1 && list_empty(&pch->settled)) {
            stop(pch, PCH_SEEN);
            return;
        }
    }
}

void pch_stop_makers(struct pch_store *store, const struct tenant *tenant)
{
    LIST_EACH (pch, struct pch, in_store, &store->all)
        if (pch->maker && pch_is_of(pch, tenant))
            pch_stop_maker(pch, PCH_SEEN);
}

/* A maker has failed, perhaps for lack of a macro that has moved. The next one moves only those
 * that vary, and if that fails too, they are to blame. */
static void suspect_moved(struct pch *pch)
{
    const struct pch_maker *maker = pch->maker;
    if (maker->source_ended && !maker->source_compiled)
        return;
    for (size_t i = 0; pch->family->is_wary && i < maker->moved.count; i++)
        pch_family_pin(pch->family, maker->moved.items[i]);
    pch->family->is_wary = true;
}

/* It may not be made in the same way again, but its family has to remember why. */
static void start_over(struct pch *pch)
{
    pch->is_outdated = true;
    stop(pch, PCH_SEEN);
}

void pch_feed(struct pch *pch, bool ended)
{
    static const struct served_path absent;
    struct pch_maker *maker = pch->maker;
    struct task *task = maker->task;
    maker->source_ended |= ended;
    if (!task->wanted)
        return;
    const struct served_path *seen = strcmp(task->wanted, task->job->parts[0].name) == 0
                                         ? &absent
                                         : served_find(maker->source, task->wanted);
    if (seen)
        seen = served_add(task->served, task->wanted, &seen->stamp, &seen->item.digest,
                          seen->content, &(struct error){0});
    if (seen) {
        task_answer(task, seen);
    } else if (maker->source_ended) {
        /* The compile never asked for it. Unless that was cut short, a macro that has moved decides
         * which files are read. */
        suspect_moved(pch);
        start_over(pch);
    }
}

static void on_asked(void *pch)
{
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

/* Pins the moved macros that the headers turn out to use. False if none is to blame. */
static bool blame_moved(struct pch *pch, const struct outcome *outcome)
{
    const struct strings *moved = &pch->maker->moved;
    struct buffer in_log = {0};
    struct bytes used = outcome->image;
    if (outcome->nvrtc_status) {
        name_set_add_words(&in_log,
                           (struct bytes){outcome->log.data, outcome->log.size < SEARCHED_BYTES
                                                                 ? outcome->log.size
                                                                 : SEARCHED_BYTES});
        name_set_sort(&in_log);
        used = buffer_bytes(&in_log);
    }
    bool is_unlisted = outcome->code == CODE_OK && !used.size, any = false;
    for (size_t i = 0; i < moved->count; i++) {
        if (is_unlisted || name_set_has(used, bytes_of(moved->items[i]))) {
            pch_family_pin(pch->family, moved->items[i]);
            any = true;
        }
    }
    buffer_free(&in_log);
    /* An error in a made-up text is that of a guard for declarations. */
    if (any || !outcome->nvrtc_status || !moved->count ||
        bytes_contain(outcome->log, PCH_HEADER_PREFIX))
        return any;
    suspect_moved(pch);
    return true;
}

/* `flaw` is NULL for one that is merely small. */
static void fail(struct pch *pch, const char *flaw)
{
    pch->flaw = flaw ? memory_text(bytes_of(flaw)) : NULL;
    stop(pch, PCH_USELESS);
}

static void on_done(void *context, struct entry *entry, const struct error *error)
{
    struct pch *pch = context;
    struct task *task = pch->maker->task;
    if (error && error->code == CODE_BUSY) {
        pch_stop_maker(pch, PCH_SEEN);
    } else if (error) {
        fail(pch, error->message);
    } else if (blame_moved(pch, &entry->outcome)) {
        start_over(pch);
    } else if (entry->outcome.code != CODE_OK) {
        bool is_small = !(entry->outcome.flags & OUTCOME_READ_MUCH);
        if (is_small)
            pch_forgive(pch);
        fail(pch, is_small && !entry->outcome.nvrtc_status ? NULL : entry->outcome.message);
    } else if (pch_fill(pch, task->fd, seal(task->fd), task->served, entry)) {
        task->fd = -1;
        stop(pch, PCH_READY);
    } else {
        fail(pch, "one for these headers would not fit: raise cupjd's --pch-size");
    }
}

void pch_make(struct pch *pch, const struct cut *cut, const struct task *beside)
{
    static const struct task_events events = {.asked = on_asked, .done = on_done};
    int fd = memfd_create("cupj-pch", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return;
    struct job *job = cut_maker_job(cut, beside->job);
    struct task *task = task_new(beside->tasks, job, beside->server, &events, pch);
    task->fd = fd;
    pch->state = PCH_MAKING;
    pch->maker = NEW(struct pch_maker);
    *pch->maker = (struct pch_maker){
        .task = task, .source = beside->served, .moved = cut_moved_names(cut, job->arena)};
    pch_owe(pch);
    arena_hold(beside->served->arena);
    /* Connection 0 is nobody's, so a user's makers together get one connection's share. */
    task_submit(task, &pch->tenant, 0);
}

bool pch_is_made_beside(const struct pch *pch, const struct task *compile)
{
    return pch && pch->maker && pch->maker->source == compile->served;
}

bool pch_is_stalled(const struct pch *pch)
{
    return pch->maker->task->state == TASK_PARKED || task_is_held_up(pch->maker->task);
}
