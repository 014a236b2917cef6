#include "client/cli/ranks.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/cli/command.h"
#include "client/cli/output.h"
#include "util/checksum.h"

#define LONGEST_TURN_SECONDS 60

/* Each file's name has a range of the folder's offsets. The first is the turn to write, and the
 * others stand for versions of that file. A rank locks its `before`, where a later one finds it. */
#define RANGE ((off_t)1 << 31)

static off_t range_of(const char *path)
{
    return (off_t)(checksum_of(bytes_of(basename(path))).low % RANGE) * RANGE;
}

static off_t version_of(const char *path)
{
    struct stat file = {0};
    stat(path, &file);
    uint64_t facts[] = {file.st_ino, (uint64_t)file.st_size, (uint64_t)file.st_mtim.tv_sec,
                        (uint64_t)file.st_mtim.tv_nsec};
    struct checksum checksum = checksum_of((struct bytes){(const char *)facts, sizeof facts});
    return range_of(path) + 1 + (off_t)(checksum.low % (RANGE - 1));
}

/* A folder takes read locks only, so they exclude nobody. They are marks that others can see. */
static bool set_lock(const struct ranks *ranks, short type, off_t offset)
{
    struct flock lock = {.l_type = type, .l_start = offset, .l_len = 1};
    return fcntl(ranks->folder, F_OFD_SETLK, &lock) == 0;
}

/* Where another process has a lock among these offsets, or -1. */
static off_t find_lock(const struct ranks *ranks, off_t first, off_t count)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = first, .l_len = count};
    fcntl(ranks->folder, F_OFD_GETLK, &lock);
    return lock.l_type == F_RDLCK ? lock.l_start : -1;
}

bool ranks_join(struct ranks *ranks, const char *path)
{
    char *folder = output_path_beside(path, ".");
    *ranks = (struct ranks){path, .folder = open(folder, O_RDONLY | O_CLOEXEC)};
    free(folder);
    if (ranks->folder < 0)
        return complain("cannot write %s: cannot read its folder: %m", path);
    ranks->before = find_lock(ranks, range_of(path) + 1, RANGE - 1);
    if (ranks->before < 0)
        ranks->before = version_of(path);
    return set_lock(ranks, F_RDLCK, ranks->before) ||
           complain("cannot write %s: cannot lock its folder: %m", path);
}

/* Each sets its lock before it looks, so of two that come at once, at least one sees the other. */
bool ranks_take_turn(const struct ranks *ranks)
{
    off_t turn = range_of(ranks->path), version = -1;
    int64_t until = 0;
    while (!set_lock(ranks, F_RDLCK, turn) || find_lock(ranks, turn, 1) >= 0) {
        set_lock(ranks, F_UNLCK, turn);
        off_t now = version_of(ranks->path);
        if (now != version)
            until = clock_ms() + (int64_t)LONGEST_TURN_SECONDS * 1000;
        version = now;
        if (clock_ms() > until)
            return complain("cannot write %s: another process has had it locked for %d s",
                            ranks->path, LONGEST_TURN_SECONDS);
        poll(NULL, 0, 10 + getpid() % 10);
    }
    return true;
}

bool ranks_have_written(const struct ranks *ranks)
{
    return version_of(ranks->path) != ranks->before;
}
