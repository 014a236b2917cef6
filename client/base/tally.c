#include "client/base/tally.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/text.h"

/* Python's subprocess closes descriptors, so the variable has a path: /proc/PID/fd/N. */
#define VARIABLE "CUPJ_TALLY"
/* The number is the layout's, since another release may be preloaded further down. */
#define NAME "cupj-tally-4"
#define PRINTING_MS 1000

static struct tally *map(int fd)
{
    void *tally = mmap(NULL, sizeof(struct tally), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return tally == MAP_FAILED ? NULL : tally;
}

struct tally *tally_create(int *fd)
{
    /* Past this limit, ftruncate() raises a signal. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < sizeof(struct tally))
        return NULL;
    *fd = memfd_create(NAME, MFD_CLOEXEC);
    struct tally *tally = *fd >= 0 && ftruncate(*fd, sizeof *tally) == 0 ? map(*fd) : NULL;
    struct stat status = {0};
    fstat(STDERR_FILENO, &status);
    if (tally)
        *tally = (struct tally){getpid(), .device = status.st_dev, .inode = status.st_ino};
    return tally;
}

void tally_publish(pid_t holder, int fd)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", holder, fd);
    setenv(VARIABLE, path, true);
}

/* On another node, or in a container, the path may lead to anything. */
struct tally *tally_open(void)
{
    static struct tally *_Atomic opened;
    const char *path = opened ? NULL : secure_getenv(VARIABLE);
    char target[64] = "";
    if (!path || readlink(path, target, sizeof target - 1) < 0 ||
        !text_starts_with(target, "/memfd:" NAME " "))
        return opened;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd >= 0) {
        opened = map(fd);
        close(fd);
    }
    return opened;
}

struct kind_tally *tally_kind(struct tally *tally, const char *kind)
{
    uint64_t hash = bytes_checksum(bytes_of(kind)) | 1;
    for (struct kind_tally *row = tally->kinds;; row++) {
        bool is_last = row == &tally->kinds[COUNT(tally->kinds) - 1];
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&row->hash, &found, hash))
            snprintf(row->name, sizeof row->name, "%s", is_last ? "other" : kind);
        if (!found || found == hash || is_last)
            return row;
    }
}

void tally_add(struct kind_tally *row, const struct use *use)
{
    ++*(use->tier ? &row->served : &row->run);
    row->saved_us += use->saved_ms > 0 ? (uint64_t)(1000 * use->saved_ms) : 0;
    if (use->not_kept && row->not_kept++ == 0)
        text_copy_plain(row->first_reason, sizeof row->first_reason, use->not_kept);
}

void tally_count(const struct use *use)
{
    struct tally *tally = tally_open();
    if (tally)
        tally_add(tally_kind(tally, use->kind), use);
}

static bool is_among_latest(const struct tally *tally, uint64_t checksum, size_t count)
{
    size_t end = tally->seen_count;
    while (count && tally->seen[(end - count) % COUNT(tally->seen)] != checksum)
        count--;
    return count;
}

void tally_see(struct tally *tally, uint64_t checksum)
{
    if (!is_among_latest(tally, checksum, COUNT(tally->seen) / 2))
        tally->seen[tally->seen_count++ % COUNT(tally->seen)] = checksum;
}

bool tally_has_seen(const struct tally *tally, uint64_t checksum)
{
    return is_among_latest(tally, checksum, COUNT(tally->seen));
}

/* If the reporter was killed, its pid may be another's by now. */
void tally_ring(const struct tally *tally)
{
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", tally->reporter.pid, tally->reporter.bell);
    if (stat(path, &status) != 0 || !S_ISFIFO(status.st_mode) ||
        status.st_ino != tally->reporter.bell_inode)
        return;
    struct pollfd bell = {open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC), 0, 0};
    if (write(bell.fd, "", 1) == 1)
        poll(&bell, 1, PRINTING_MS); /* until its reader has gone */
    close(bell.fd);
}

bool tally_is_heard(const struct tally *tally)
{
    struct stat status;
    return fstat(STDERR_FILENO, &status) == 0 && status.st_dev == tally->device &&
           status.st_ino == tally->inode;
}

bool tally_say(pid_t pid, const char *format, ...)
{
    char line[KIB];
    size_t size = (size_t)snprintf(line, sizeof line, "cupj[%d] summary: ", pid);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + size, sizeof line - size, format, arguments);
    va_end(arguments);
    size = strlen(line);
    line[size++] = '\n';
    return write(STDERR_FILENO, line, size) >= 0;
}

bool tally_say_kind(pid_t pid, const char *kind, const struct kind_tally *row)
{
    if (!row->served && !row->run)
        return false;
    if (strcmp(kind, SEED_FLAWS) == 0)
        return tally_say(pid, "%zu not read from the seed (the first: %.255s)", row->not_kept,
                         row->first_reason);
    tally_say(pid, "%s: %zu served, which saved %.2f s; %zu run", kind, row->served,
              (double)row->saved_us / 1e6, row->run);
    if (row->not_kept)
        tally_say(pid, "%s: %zu not kept (the first: %.255s)", kind, row->not_kept,
                  row->first_reason);
    return true;
}
