#include "client/dropin/tally.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proto/buffer.h"

/* Python's subprocess closes descriptors, so the variable has a path: /proc/PID/fd/N. */
#define VARIABLE "CUPJ_TALLY"
/* The number is the layout's, since another release may be preloaded further down. */
#define NAME "cupj-tally-1"

void tally_create(void)
{
    /* Past this limit, ftruncate() raises a signal. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < sizeof(struct tally))
        return;
    int fd = memfd_create(NAME, MFD_CLOEXEC);
    /* The number is one that shell scripts leave alone. */
    int kept = fd >= 0 && ftruncate(fd, sizeof(struct tally)) == 0 ? fcntl(fd, F_DUPFD, 100) : -1;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), kept);
    if (kept >= 0)
        setenv(VARIABLE, path, true);
}

/* On another node, or in a container, the path may lead to anything. */
struct tally *tally_open(void)
{
    const char *path = secure_getenv(VARIABLE);
    char target[64] = "";
    if (!path || readlink(path, target, sizeof target - 1) < 0 ||
        !text_starts_with(target, "/memfd:" NAME " "))
        return NULL;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    void *tally = mmap(NULL, sizeof(struct tally), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    return tally == MAP_FAILED ? NULL : tally;
}

bool tally_is_ours(void)
{
    const char *path = secure_getenv(VARIABLE);
    return path && text_starts_with(path, "/proc/") &&
           strtol(path + strlen("/proc/"), NULL, 10) == getpid();
}
