#include "daemon/nvrtc/pch_maker.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

struct pch_maker {
    struct task *task;
    struct served *source; /* the files of the compile beside it */
    bool source_ended;
};

void pch_stop_maker(struct pch *pch, enum pch_state state)
{
    task_free(pch->maker->task);
    arena_release(pch->maker->source->arena);
    free(pch->maker);
    pch->maker = NULL;
    pch->state = state;
    pch->used_at = loop_now();
    defer_announce(&pch->settled);
}

void pch_stop_makers(struct pch_store *store, uid_t scope)
{
    LIST_EACH (pch, struct pch, use, &store->by_use)
        if (pch->maker && pch_is_in_scope(pch, scope))
            pch_stop_maker(pch, PCH_SEEN);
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
    if (seen)
        task_answer(task, seen);
    else if (maker->source_ended)
        pch_stop_maker(pch, PCH_SEEN);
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

static void on_done(void *context, struct entry *entry, const struct error *error)
{
    struct pch *pch = context;
    struct task *task = pch->maker->task;
    size_t size = entry && entry->outcome.code == CODE_OK ? seal(task->fd) : 0;
    if (size && pch_fill(pch, task->fd, size, task->served, entry)) {
        task->fd = -1;
        pch_stop_maker(pch, PCH_READY);
    } else {
        pch_stop_maker(pch, error && error->code == CODE_BUSY ? PCH_SEEN : PCH_USELESS);
    }
}

void pch_make(struct pch *pch, struct job *job, const struct task *beside)
{
    static const struct task_events events = {.asked = on_asked, .done = on_done};
    int fd = memfd_create("cupj-pch", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return;
    struct task *task = task_new(beside->tasks, job, beside->server, &events, pch);
    task->fd = fd;
    pch->state = PCH_MAKING;
    pch->maker = NEW(struct pch_maker);
    *pch->maker = (struct pch_maker){.task = task, .source = beside->served};
    arena_hold(beside->served->arena);
    /* Connection 0 is nobody's, so a user's makers together get one connection's share. */
    task_submit(task, pch->uid, 0);
}

bool pch_is_made_beside(const struct pch *pch, const struct task *compile)
{
    return pch && pch->maker && pch->maker->source == compile->served;
}

bool pch_is_fully_fed(const struct pch *pch)
{
    return pch->maker->source_ended;
}

bool pch_is_stalled(const struct pch *pch)
{
    return pch->maker->task->state == TASK_PARKED || task_is_held_up(pch->maker->task);
}
