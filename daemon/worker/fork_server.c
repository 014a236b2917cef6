#include "daemon/worker/fork_server.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/list.h"
#include "daemon/job/frames.h"
#include "daemon/worker/changes.h"
#include "daemon/worker/forks.h"
#include "daemon/worker/sandbox.h"
#include "daemon/worker/serve.h"

enum {
    WEIGH_EVERY_MS = 50,
    RESCAN_EVERY_MS = 30000,
    BUSY_AFTER_WORKERS = 4
};

struct fork_server {
    int exits;  /* a signalfd */
    int broker; /* -1 unless its workers use the driver */
    size_t memory_limit;
    uint64_t ended; /* workers */
    bool has_gathered;
    bool sandboxed;
};

static void tell(struct control control)
{
    descriptor_send(FORK_SERVER_SOCKET, &control, sizeof control, -1);
}

static void fork_worker(struct fork_server *server, uint32_t worker, int socket)
{
    struct fork *child = socket < 0 ? NULL : forks_start();
    if (!child) {
        tell((struct control){.type = CONTROL_EXITED, .worker = worker, .status = -1});
        return;
    }
    if (child->pid == 0) {
        close(server->exits);
        descriptor_close(&server->broker);
        serve_jobs(socket, server->sandboxed);
    }
    child->worker = worker;
    tell((struct control){.type = CONTROL_FORKED, .worker = worker});
}

/* False when the daemon has gone. */
static bool obey(struct fork_server *server)
{
    struct control control;
    int socket;
    if (descriptor_receive(FORK_SERVER_SOCKET, &control, sizeof control, &socket) != sizeof control)
        return false;
    if (control.type == CONTROL_FORK)
        fork_worker(server, control.worker, socket);
    LIST_EACH (child, struct fork, link, &forks)
        if (control.type == CONTROL_KILL && child->worker == control.worker)
            kill(child->pid, SIGKILL);
    descriptor_close(&socket);
    return true;
}

static void reap(struct fork_server *server, int wait_flags)
{
    LIST_EACH (child, struct fork, link, &forks) {
        struct control exited = {CONTROL_EXITED, child->worker, 0, child->out_of_memory};
        if (!forks_reap(child, &exited.status, wait_flags))
            continue;
        tell(exited);
        server->ended++;
    }
}

/* An rlimit would fail an allocation instead, which NVRTC reports as an error in the user's code.
 */
static void weigh(struct fork_server *server)
{
    LIST_EACH (child, struct fork, link, &forks)
        child->out_of_memory |= forks_kill_if_over(child, server->memory_limit);
}

/* A toolkit that is hardly used is not worth a copy of its code. All of the copy shows as resident
 * in each worker, and is no part of its job. */
static void gather_code_if_busy(struct fork_server *server)
{
    if (server->has_gathered || server->ended < BUSY_AFTER_WORKERS)
        return;
    server->has_gathered = true;
    server->memory_limit += pages_gather_code();
}

static bool is_due(uint64_t *last_us, uint64_t every_ms)
{
    if (work_clock_us(CLOCK_MONOTONIC) - *last_us < every_ms * 1000)
        return false;
    *last_us = work_clock_us(CLOCK_MONOTONIC);
    return true;
}

static sigset_t exit_signal(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    return set;
}

void fork_server_prepare(void)
{
    prctl(PR_SET_NAME, "cupj-worker"); /* it was started through a descriptor */
    prctl(PR_SET_PDEATHSIG, SIGKILL);  /* one that hangs would outlive the daemon */
    struct rlimit files = {0};         /* it holds some for each worker */
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    sigset_t exits = exit_signal();
    sigprocmask(SIG_SETMASK, &exits, NULL);
}

void fork_server_run(size_t memory_limit, bool sandboxed)
{
    /* NVRTC's handlers would turn a signal into a failed compile, and that would be cached. */
    for (int number = 1; number < SIGRTMIN; number++)
        signal(number, SIG_DFL);
    sigset_t exits = exit_signal();
    struct fork_server server = {.exits = signalfd(-1, &exits, SFD_CLOEXEC | SFD_NONBLOCK),
                                 .broker = sandboxed ? -1 : broker_open(),
                                 .memory_limit = memory_limit,
                                 .sandboxed = sandboxed};
    for (uint64_t weighed = 0, scanned = work_clock_us(CLOCK_MONOTONIC);;) {
        struct pollfd events[] = {
            {FORK_SERVER_SOCKET, POLLIN, 0}, {server.exits, POLLIN, 0}, {server.broker, POLLIN, 0}};
        poll(events, COUNT(events), list_empty(&forks) ? RESCAN_EVERY_MS : WEIGH_EVERY_MS);
        if (events[0].revents && !obey(&server))
            break;
        struct signalfd_siginfo signal;
        if (events[1].revents && read(server.exits, &signal, sizeof signal) > 0)
            reap(&server, WNOHANG);
        if (events[2].revents)
            broker_serve(server.broker);
        gather_code_if_busy(&server);
        if (is_due(&weighed, WEIGH_EVERY_MS))
            weigh(&server);
        if (is_due(&scanned, RESCAN_EVERY_MS) && changes_found())
            tell((struct control){.type = CONTROL_CHANGED});
    }
    LIST_EACH (child, struct fork, link, &forks)
        kill(child->pid, SIGKILL);
    reap(&server, 0);
}
