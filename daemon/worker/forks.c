#include "daemon/worker/forks.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/job/frames.h"

struct fork {
    struct link link;
    pid_t pid;
    int files[FORK_FILE_COUNT];
};

static struct link forks = {&forks, &forks};
static struct fork *self; /* NULL in the server */

static void forget(struct fork *fork)
{
    for (size_t i = 0; i < FORK_FILE_COUNT; i++)
        descriptor_close(&fork->files[i]);
    list_remove(&fork->link);
    free(fork);
}

static void become(struct fork *new, pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _Exit(1);
    close(FORK_SERVER_SOCKET);
    self = new;
    LIST_EACH (other, struct fork, link, &forks)
        if (other != self)
            forget(other);
}

pid_t forks_start(void)
{
    struct fork *new = NEW(struct fork);
    list_append(&forks, &new->link);
    bool has_files = true;
    for (size_t i = 0; i < FORK_FILE_COUNT; i++)
        has_files &= (new->files[i] = memfd_create("cupj-worker", MFD_CLOEXEC)) >= 0;
    pid_t parent = getpid(), pid = new->pid = has_files ? fork() : -1;
    if (pid == 0)
        become(new, parent);
    else if (pid < 0)
        forget(new);
    return pid;
}

int forks_own_file(enum fork_file which)
{
    return self ? self->files[which] : -1;
}

bool forks_reap(pid_t pid, int *status, int flags)
{
    if (waitpid(pid, status, flags) == 0)
        return false;
    LIST_EACH (fork, struct fork, link, &forks)
        if (fork->pid == pid)
            forget(fork);
    return true;
}

static size_t figure(const char *status, const char *label)
{
    const char *line = strstr(status, label);
    return line ? strtoull(line + strlen(label), NULL, 10) * KIB : 0;
}

static size_t bytes_in_files(pid_t pid)
{
    size_t bytes = 0;
    struct stat status;
    LIST_EACH (fork, struct fork, link, &forks)
        for (size_t i = 0; fork->pid == pid && i < FORK_FILE_COUNT; i++)
            bytes += fstat(fork->files[i], &status) == 0 ? (size_t)status.st_blocks * 512 : 0;
    return bytes;
}

bool forks_kill_if_over(pid_t pid, size_t bytes)
{
    char path[64];
    struct buffer status = {0};
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool known = buffer_read(&status, fd, MIB);
    descriptor_close(&fd);
    const char *text = buffer_text(&status);
    bool over = figure(text, "\nVmRSS:") + figure(text, "\nVmPTE:") + bytes_in_files(pid) > bytes;
    /* Once the first thread has ended, the others' memory does not show. */
    if (over || (known && !figure(text, "\nVmSize:")))
        kill(pid, SIGKILL);
    buffer_free(&status);
    return over;
}
