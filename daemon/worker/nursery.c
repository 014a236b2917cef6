#include "daemon/worker/nursery.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/list.h"
#include "daemon/job/frames.h"
#include "daemon/worker/changes.h"
#include "daemon/worker/work.h"

enum {
    WEIGH_EVERY_MS = 50,
    RESCAN_EVERY_MS = 30000
};

struct child {
    struct link link;
    uint32_t worker;
    pid_t pid;
    bool out_of_memory;
};

struct nursery {
    struct link children;
    int exits; /* a signalfd */
    size_t memory_limit;
    bool sandboxed;
};

static void tell(struct control control)
{
    descriptor_send(PARENT_SOCKET, &control, sizeof control, -1);
}

static void fork_worker(struct nursery *nursery, uint32_t worker, int socket)
{
    pid_t parent = getpid(), pid = socket < 0 ? -1 : fork();
    if (pid == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
            _Exit(1);
        close(PARENT_SOCKET);
        close(nursery->exits);
        work_serve(socket, nursery->sandboxed);
    }
    if (pid < 0) {
        tell((struct control){.type = CONTROL_EXITED, .worker = worker, .status = -1});
        return;
    }
    struct child *child = NEW(struct child);
    child->worker = worker;
    child->pid = pid;
    list_append(&nursery->children, &child->link);
}

/* False when the daemon has gone. */
static bool obey(struct nursery *nursery)
{
    struct control control;
    int socket;
    if (descriptor_receive(PARENT_SOCKET, &control, sizeof control, &socket) != sizeof control)
        return false;
    if (control.type == CONTROL_FORK)
        fork_worker(nursery, control.worker, socket);
    LIST_EACH (child, struct child, link, &nursery->children)
        if (control.type == CONTROL_KILL && child->worker == control.worker)
            kill(child->pid, SIGKILL);
    descriptor_close(&socket);
    return true;
}

static void reap(struct nursery *nursery, int wait_flags)
{
    LIST_EACH (child, struct child, link, &nursery->children) {
        int status;
        if (waitpid(child->pid, &status, wait_flags) != child->pid)
            continue;
        tell((struct control){CONTROL_EXITED, child->worker, status, child->out_of_memory});
        list_remove(&child->link);
        free(child);
    }
}

static size_t resident_bytes(pid_t pid)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/statm", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t got = read(fd, text, sizeof text - 1);
    descriptor_close(&fd);
    text[got > 0 ? got : 0] = '\0';
    char *second;
    strtoull(text, &second, 10);
    return strtoull(second, NULL, 10) * (size_t)getpagesize();
}

/* An rlimit would fail an allocation instead, which NVRTC reports as an error in the user's code.
 */
static void weigh(struct nursery *nursery)
{
    LIST_EACH (child, struct child, link, &nursery->children) {
        if (resident_bytes(child->pid) > nursery->memory_limit) {
            child->out_of_memory = true;
            kill(child->pid, SIGKILL);
        }
    }
}

static bool is_due(uint64_t *last_us, uint64_t every_ms)
{
    if (work_clock_us() - *last_us < every_ms * 1000)
        return false;
    *last_us = work_clock_us();
    return true;
}

static sigset_t exit_signal(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    return set;
}

void nursery_prepare(void)
{
    sigset_t exits = exit_signal();
    sigprocmask(SIG_SETMASK, &exits, NULL);
}

void nursery_run(size_t memory_limit, bool sandboxed)
{
    /* NVRTC's handlers would turn a signal into a failed compile, and that would be cached. */
    for (int number = 1; number < SIGRTMIN; number++)
        signal(number, SIG_DFL);
    sigset_t exits = exit_signal();
    struct nursery nursery = {.exits = signalfd(-1, &exits, SFD_CLOEXEC | SFD_NONBLOCK),
                              .memory_limit = memory_limit,
                              .sandboxed = sandboxed};
    list_init(&nursery.children);
    for (uint64_t weighed = 0, scanned = work_clock_us();;) {
        struct pollfd events[] = {{PARENT_SOCKET, POLLIN, 0}, {nursery.exits, POLLIN, 0}};
        poll(events, COUNT(events),
             list_empty(&nursery.children) ? RESCAN_EVERY_MS : WEIGH_EVERY_MS);
        if (events[0].revents && !obey(&nursery))
            break;
        struct signalfd_siginfo signal;
        if (events[1].revents && read(nursery.exits, &signal, sizeof signal) > 0)
            reap(&nursery, WNOHANG);
        if (is_due(&weighed, WEIGH_EVERY_MS))
            weigh(&nursery);
        if (is_due(&scanned, RESCAN_EVERY_MS) && changes_found())
            tell((struct control){.type = CONTROL_CHANGED});
    }
    LIST_EACH (child, struct child, link, &nursery.children)
        kill(child->pid, SIGKILL);
    reap(&nursery, 0);
}
