#include "daemon/worker/changes.h"

#include <sys/inotify.h>
#include <sys/stat.h>

#include "daemon/base/memory.h"
#include "daemon/base/table.h"

#define EVENTS                                                                                     \
    (IN_MODIFY | IN_ATTRIB | IN_CREATE | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF)

struct watched {
    struct watched *next;
    char *path;
    uint64_t state;
};

static struct watched *all_watched;
static int inotify = -1;

static uint64_t state_of(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return 0;
    uint64_t fields[] = {status.st_ino, (uint64_t)status.st_size, (uint64_t)status.st_ctim.tv_sec,
                         (uint64_t)status.st_ctim.tv_nsec};
    return table_hash(fields, sizeof fields);
}

void changes_watch_link(const char *path)
{
    if (inotify < 0)
        inotify = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISLNK(status.st_mode))
        inotify_add_watch(inotify, path, EVENTS | IN_DONT_FOLLOW);
}

void changes_watch(const char *path)
{
    changes_watch_link(path);
    inotify_add_watch(inotify, path, EVENTS);

    struct watched *watched = NEW(struct watched);
    *watched = (struct watched){all_watched, memory_text(bytes_of(path)), state_of(path)};
    all_watched = watched;
}

int changes_descriptor(void)
{
    return inotify;
}

bool changes_found(void)
{
    for (const struct watched *watched = all_watched; watched; watched = watched->next)
        if (state_of(watched->path) != watched->state)
            return true;
    return false;
}
