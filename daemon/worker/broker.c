#include "daemon/worker/broker.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "util/buffer.h"

/* It comes with a socket for the answer, which is an errno and the file. */
struct request {
    int flags;
    char path[PATH_MAX];
};

static const char *const readable[] = {"*/libcudadevrt.a", "/etc/ld.so.cache",
                                       "/proc/driver/nvidia/*", "/sys/devices/system/*"};

static char driver_folder[PATH_MAX]; /* with its slash */
static int asking = -1;              /* the workers' end of the requests */
static int answers[2] = {-1, -1};    /* a worker's own end, and the one that it sends along */

void broker_allow_driver(const char *library)
{
    if (realpath(library, driver_folder))
        *basename(driver_folder) = '\0';
}

int broker_open(void)
{
    int ends[2] = {-1, -1};
    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
    asking = ends[1];
    return ends[0];
}

static bool is_allowed(const char *real, mode_t type, int access)
{
    if (S_ISCHR(type))
        return text_starts_with(real, "/dev/nvidia");
    bool allowed = *driver_folder && text_starts_with(real, driver_folder) &&
                   basename(real) == real + strlen(driver_folder);
    for (size_t i = 0; i < COUNT(readable); i++)
        allowed |= fnmatch(readable[i], real, 0) == 0;
    return allowed && S_ISREG(type) && access == O_RDONLY;
}

/* It judges the file that the path has led to, so no link can mislead it. */
static int open_if_allowed(const struct request *request)
{
    char handle[32], real[PATH_MAX] = "";
    struct stat status;
    int found = open(request->path, O_PATH | O_CLOEXEC), access = request->flags & O_ACCMODE;
    if (found < 0)
        return -1;
    snprintf(handle, sizeof handle, "/proc/self/fd/%d", found);
    bool allowed = readlink(handle, real, sizeof real - 1) > 0 && fstat(found, &status) == 0 &&
                   is_allowed(real, status.st_mode, access);
    int fd = allowed ? open(handle, access | (request->flags & O_NONBLOCK) | O_CLOEXEC) : -1;
    int cause = allowed ? errno : EPERM;
    close(found);
    errno = cause;
    return fd;
}

void broker_serve(int requests)
{
    struct request request = {0};
    int answer;
    if (descriptor_receive(requests, &request, sizeof request - 1, &answer) > 0 && answer >= 0) {
        int fd = open_if_allowed(&request), cause = errno;
        descriptor_send(answer, &cause, sizeof cause, fd);
        descriptor_close(&fd);
    }
    descriptor_close(&answer);
}

void broker_join(void)
{
    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, answers);
}

int broker_ask(const char *path, int flags)
{
    static atomic_flag busy = ATOMIC_FLAG_INIT;
    struct request request = {.flags = flags};
    memcpy(request.path, path, strnlen(path, sizeof request.path - 1));
    int fd = -1, cause = EPERM;
    while (atomic_flag_test_and_set(&busy))
        sched_yield();
    if (descriptor_send(asking, &request, sizeof request - 1, answers[1]))
        descriptor_receive(answers[0], &cause, sizeof cause, &fd);
    atomic_flag_clear(&busy);
    errno = cause;
    return fd;
}
