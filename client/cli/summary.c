#include "client/cli/summary.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/base/tally.h"
#include "client/cli/print.h"
#include "util/descriptors.h"

/* Shell scripts leave the numbers from here on alone. */
#define JOBS_FD 100

#define LOOK_EVERY_MS 50

/* `status` is a descriptor of its /proc/PID/stat, in which the state follows the name. */
static bool has_ended(int status)
{
    char text[128] = "";
    const char *name_end = pread(status, text, sizeof text - 1, 0) > 0 ? strrchr(text, ')') : NULL;
    return !name_end || name_end[2] == 'Z' || name_end[2] == 'X';
}

/* Whoever reads what the job writes must see its end when the job closes it. */
static void keep_only(const int *fds, size_t count)
{
    int highest = STDERR_FILENO;
    for (size_t i = 0; i < count; i++)
        highest = fds[i] > highest ? fds[i] : highest;
    descriptors_close_above(highest);
    for (int fd = 0; fd < highest; fd++) {
        bool is_kept = fd == STDERR_FILENO;
        for (size_t i = 0; i < count; i++)
            is_kept |= fds[i] == fd;
        if (!is_kept)
            close(fd);
    }
}

#define GIVE_A_SECRET                                                                              \
    "; to keep them between containers, give each the same secret with --tenant FILE or "          \
    "$CUPJ_TENANT_FILE"

const char *summary_of_tenant(const char *tenant)
{
    switch (word_find(tenant_words, tenant)) {
    case TENANT_CONTAINER:
        return "results last only as long as this container" GIVE_A_SECRET;
    case TENANT_CONNECTION:
        return "results last only as long as this process" GIVE_A_SECRET;
    default:
        return NULL;
    }
}

static void print_summary(const struct tally *tally, const char *tenant)
{
    bool any = false;
    for (const struct kind_tally *row = tally->kinds; row < tally->kinds + COUNT(tally->kinds);
         row++)
        any |= tally_say_kind(tally->job, row->name, row);
    if (!any && !tally->has_lines)
        tally_say(tally->job, "0 served: cupj saw no compile");
    if (summary_of_tenant(tenant))
        tally_say(tally->job, "%s", summary_of_tenant(tenant));
}

/* Runs in a child of the job, and returns in that child. Its own child is the reporter. */
static void fork_reporter(struct tally *tally, int fd, const char *tenant)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/stat", tally->job);
    int pidfd = descriptor_of_process(tally->job), bell[2];
    int job = pidfd >= 0 ? pidfd : open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (job < 0 || pipe2(bell, O_CLOEXEC) != 0 || fstat(bell[0], &status) != 0)
        return;
    tally->reporter.bell = bell[0];
    tally->reporter.bell_inode = status.st_ino;
    pid_t reporter = fork();
    if (reporter != 0) {
        tally->reporter.pid = reporter;
        return;
    }
    prctl(PR_SET_NAME, "cupj-summary");
    keep_only((int[]){fd, job, bell[0], bell[1]}, 4);
    struct pollfd events[] = {{bell[0], POLLIN, 0}, {pidfd, POLLIN, 0}};
    while (poll(events, 2, pidfd >= 0 ? -1 : LOOK_EVERY_MS) <= 0 &&
           (pidfd >= 0 || !has_ended(job))) {
    }
    print_summary(tally, tenant);
    _Exit(0);
}

/* It is neither a child of the job, which may wait for all of those, nor in the job's group. With
 * all signals blocked, it outlasts a batch system's SIGTERM. */
static bool start_reporter(struct tally *tally, int fd, const char *tenant)
{
    int adopts_orphans = 0;
    prctl(PR_GET_CHILD_SUBREAPER, &adopts_orphans);
    prctl(PR_SET_CHILD_SUBREAPER, 0);
    pid_t child = fork();
    if (child == 0) {
        sigset_t all;
        sigfillset(&all);
        sigprocmask(SIG_BLOCK, &all, NULL);
        setpgid(0, 0);
        fork_reporter(tally, fd, tenant);
        _Exit(0);
    }
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    prctl(PR_SET_CHILD_SUBREAPER, adopts_orphans);
    return tally->reporter.pid > 0;
}

/* So a signal to a group, or from the terminal, does not reach the job both directly and passed on.
 */
static void lead_own_group(void)
{
    int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    bool is_in_front = terminal >= 0 && tcgetpgrp(terminal) == getpgrp();
    if (setpgid(0, 0) == 0 && is_in_front)
        tcsetpgrp(terminal, getpid());
}

int stay_as_parent(const int *kept, size_t count)
{
    sigset_t all, old;
    sigfillset(&all);
    bool is_first = getpid() == 1;
    if (!is_first) /* so that it stops with the job */
        sigdelset(&all, SIGTSTP);
    sigprocmask(SIG_BLOCK, &all, &old);
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL); /* if it is ignored, no status is kept */
    pid_t job = fork(), ended = 0;
    if (job < 0) {
        complain("cannot start the command: %m");
        return EXIT_SERVICE;
    }
    /* A group that is led from outside the container has no number here, and is the caller's. */
    bool has_own_group = is_first && getpgrp() != 0;
    if (job == 0) {
        if (has_own_group)
            lead_own_group();
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &old, NULL);
        return IS_JOB;
    }
    keep_only(kept, count);
    int status = 0;
    for (siginfo_t info; ended != job;) {
        if (sigwaitinfo(&all, &info) > 0 && info.si_signo != SIGCHLD &&
            (has_own_group || info.si_code <= SI_USER))
            kill(job, info.si_signo);
        while ((ended = waitpid(-1, &status, WNOHANG)) > 0 && ended != job) {
        }
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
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
    if (is_wanted && getpid() == 1) {
        tally_publish(getpid(), fd);
        /* No process outlives a container's first. */
        int status = stay_as_parent(&fd, 1);
        if (status != IS_JOB) {
            print_summary(tally, tenant);
            _Exit(status);
        }
    } else if (is_wanted && start_reporter(tally, fd, tenant)) {
        tally_publish(tally->reporter.pid, fd);
    } else {
        tally_publish(getpid(), fcntl(fd, F_DUPFD, JOBS_FD));
    }
}
