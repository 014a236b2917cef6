#include "client/cli/summary.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/dropin/tally.h"
#include "proto/descriptors.h"

/* Shell scripts leave the numbers from here on alone. */
#define JOBS_FD 100

/* A job that has changed its uid can send no signal, so it is also looked for. */
static void await_end(pid_t job)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, TALLY_SIGNAL);
    prctl(PR_SET_PDEATHSIG, SIGUSR2);
    sigaddset(&wanted, SIGUSR2);
    siginfo_t info;
    while (getppid() == job)
        if (sigtimedwait(&wanted, &info, &(struct timespec){.tv_sec = 1}) == TALLY_SIGNAL &&
            info.si_pid == job)
            return;
}

static void print_summary(const struct tally *tally, const char *tenant)
{
    bool any = tally_say_kind(tally->job, "nvrtc", &tally->nvrtc);
    for (int program = 0; program < PROGRAM_COUNT; program++)
        any |= tally_say_kind(tally->job, program_words[program], &tally->programs[program]);
    if (!any && !tally->has_lines)
        tally_say(tally->job, "0 served: cupj saw no compile");
    int kind = word_find(tenant_words, tenant);
    if (kind == TENANT_CONTAINER || kind == TENANT_CONNECTION)
        tally_say(
            tally->job,
            "results last only as long as this %s; to keep them between containers, give each "
            "the same secret with --tenant FILE or $CUPJ_TENANT_FILE",
            kind == TENANT_CONTAINER ? "container" : "process");
}

static _Noreturn void report(const struct tally *tally, int fd, const char *tenant)
{
    setpgid(0, 0); /* what is meant for the job's group is not for this process */
    prctl(PR_SET_NAME, "cupj-summary");
    descriptors_close_above(fd);
    while (fd-- > 0)
        if (fd != STDERR_FILENO)
            close(fd);
    await_end(tally->job);
    print_summary(tally, tenant);
    _Exit(0);
}

/* A child that sends no SIGCHLD is one that the job's own wait() never sees. */
static bool start_reporter(struct tally *tally, int fd, const char *tenant)
{
    sigset_t all, old;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &old);
    pid_t pid = (pid_t)syscall(SYS_clone, 0UL, NULL, NULL, NULL, NULL);
    if (pid == 0)
        report(tally, fd, tenant);
    sigprocmask(SIG_SETMASK, &old, NULL);
    tally->reporter = pid > 0 ? pid : 0;
    return pid > 0;
}

void summary_prepare(bool is_wanted, const char *tenant)
{
    /* Under another `run`, that one's tally will do, unless a summary of its own is wanted. */
    struct tally *outer = tally_open();
    if (outer && !is_wanted)
        return;
    if (outer)
        outer->has_lines = true;
    int fd;
    struct tally *tally = tally_create(&fd);
    if (!tally)
        return;
    if (is_wanted && start_reporter(tally, fd, tenant))
        tally_publish(tally->reporter, fd);
    else
        tally_publish(getpid(), fcntl(fd, F_DUPFD, JOBS_FD));
}
