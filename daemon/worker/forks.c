#include "daemon/worker/forks.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "daemon/job/frames.h"

pid_t forks_start(void)
{
    pid_t parent = getpid(), pid = fork();
    if (pid == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
            _Exit(1);
        close(FORK_SERVER_SOCKET);
    }
    return pid;
}

bool forks_kill_if_over(pid_t pid, size_t resident_bytes)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/statm", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t got = read(fd, text, sizeof text - 1);
    descriptor_close(&fd);
    if (got <= 0)
        return false;
    text[got] = '\0';
    char *second;
    bool has_memory = strtoull(text, &second, 10) > 0;
    bool over = strtoull(second, NULL, 10) * (size_t)getpagesize() > resident_bytes;
    /* Once the first thread has ended, the others' memory does not show. */
    if (over || !has_memory)
        kill(pid, SIGKILL);
    return over;
}
