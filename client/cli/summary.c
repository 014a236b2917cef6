#include "client/cli/summary.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/dropin/tally.h"
#include "proto/descriptors.h"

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

static _Noreturn void report(struct tally *tally, int fd, int job_status, const char *tenant)
{
    prctl(PR_SET_NAME, "cupj-summary");
    descriptors_close_above(job_status > fd ? job_status : fd);
    for (int other = 0; other < fd || other < job_status; other++)
        if (other != STDERR_FILENO && other != fd && other != job_status)
            close(other);
    while (tally->phase == PHASE_WAITING && !has_ended(job_status))
        tally_wait(tally, PHASE_WAITING, LOOK_EVERY_MS);
    print_summary(tally, tenant);
    tally_set_phase(tally, PHASE_PRINTED);
    _Exit(0);
}

/* It is neither a child of the job, which may wait for all of those, nor in the job's group. With
 * all signals blocked, it outlasts a batch system's SIGTERM. */
static bool start_reporter(struct tally *tally, int fd, const char *tenant)
{
    int job_status = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    pid_t parent = job_status >= 0 ? fork() : -1;
    if (parent == 0) {
        sigset_t all;
        sigfillset(&all);
        sigprocmask(SIG_BLOCK, &all, NULL);
        setpgid(0, 0);
        tally->phase = PHASE_WAITING;
        pid_t reporter = fork();
        if (reporter == 0)
            report(tally, fd, job_status, tenant);
        tally->phase = reporter > 0 ? PHASE_WAITING : PHASE_NO_REPORTER;
        tally->reporter = reporter;
        _Exit(0);
    }
    if (parent > 0)
        TEMP_FAILURE_RETRY(waitpid(parent, NULL, 0));
    return tally->phase == PHASE_WAITING;
}

/* No process outlives a container's first. So that one stays as the job's parent: it passes signals
 * on, and reaps orphans. Returns in the job. */
static void stay_as_first_process(struct tally *tally, const char *tenant)
{
    sigset_t all, old;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &old);
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL); /* if it is ignored, no status is kept */
    pid_t job = fork(), ended = 0;
    if (job <= 0) {
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &old, NULL);
        return;
    }
    int status = 0;
    for (siginfo_t info; ended != job;) {
        /* What a terminal sends has reached the job too. */
        if (sigwaitinfo(&all, &info) > 0 && info.si_code <= SI_USER)
            kill(job, info.si_signo);
        while ((ended = waitpid(-1, &status, WNOHANG)) > 0 && ended != job) {
        }
    }
    print_summary(tally, tenant);
    _Exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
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
        stay_as_first_process(tally, tenant);
    } else if (is_wanted && start_reporter(tally, fd, tenant)) {
        tally_publish(tally->reporter, fd);
    } else {
        tally_publish(getpid(), fcntl(fd, F_DUPFD, JOBS_FD));
    }
}
