#include "client/cli/ranks.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/cli/command.h"
#include "client/cli/output.h"
#include "util/checksum.h"

#define LONGEST_WAIT_SECONDS 60

/* Each file's name has a range of the folder's offsets, and each version of that file an offset in
 * the range. A rank holds a read lock on its `before`, where a later one finds it. */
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
    return range_of(path) + (off_t)(checksum.low % RANGE);
}

struct ranks ranks_join(const char *path)
{
    char *folder = output_path_beside(path, ".");
    struct ranks ranks = {path, .folder = open(folder, O_RDONLY | O_CLOEXEC)};
    free(folder);
    struct flock other = {.l_type = F_WRLCK, .l_start = range_of(path), .l_len = RANGE};
    bool is_first = fcntl(ranks.folder, F_OFD_GETLK, &other) != 0 || other.l_type == F_UNLCK;
    ranks.before = is_first ? version_of(path) : other.l_start;
    fcntl(ranks.folder, F_OFD_SETLK,
          &(struct flock){.l_type = F_RDLCK, .l_start = ranks.before, .l_len = 1});
    return ranks;
}

bool ranks_take_turn(const struct ranks *ranks)
{
    int64_t until = clock_ms() + (int64_t)LONGEST_WAIT_SECONDS * 1000;
    while (flock(ranks->folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        if (clock_ms() > until)
            return complain("cannot write %s: another process has had its folder locked for %d s",
                            ranks->path, LONGEST_WAIT_SECONDS);
        poll(NULL, 0, 10);
    }
    return true;
}

bool ranks_have_written(const struct ranks *ranks)
{
    return access(ranks->path, F_OK) == 0 && version_of(ranks->path) != ranks->before;
}
