#include "client/cli/detach.h"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/cli/print.h"
#include "proto/protocol.h"
#include "util/descriptors.h"

#define MOST_CORES 8192
#define USUAL_TIMER_SLACK_NS 50000UL
#define IO_PRIORITY_OF_PROCESS 1 /* IOPRIO_WHO_PROCESS, which older kernel headers lack */

/* Each is the start of a "NAME=value". */
static const char *const passed_variables[] = {
    /* clang-format off */
    "CUDA_HOME=", "CUDA_PATH=", "CONDA_PREFIX=", "VIRTUAL_ENV=",            /* the toolkit */
    "LD_LIBRARY_PATH=", "CUDA_MPS_", "TZ=",                                 /* the workers */
    "SSL_CERT_FILE=", "SSL_CERT_DIR=", "OPENSSL_CONF=", "OPENSSL_MODULES=", /* the fleet cache */
    "ASAN_OPTIONS=", "LSAN_OPTIONS=", "TSAN_OPTIONS=", "UBSAN_OPTIONS=",
    "SLURM_JOB_ID=",
    /* clang-format on */
};

static const struct limit {
    int resource;
    rlim_t wanted;
    const char *name; /* NULL if it is usual to get less */
    const char *unit;
} limits[] = {
    {RLIMIT_FSIZE, RLIM_INFINITY, "file size (ulimit -f)", "bytes"}, /* first, for the log's sake */
    {RLIMIT_CPU, RLIM_INFINITY, "CPU time (ulimit -t)", "seconds"},
    {RLIMIT_AS, RLIM_INFINITY, "virtual memory (ulimit -v)", "bytes"},
    {RLIMIT_DATA, RLIM_INFINITY, "data size (ulimit -d)", "bytes"},
    /* Linux's default. It is also each thread's size, and with no limit glibc gives those 2 MiB. */
    {RLIMIT_STACK, 8 * MIB, "stack size (ulimit -s)", "bytes"},
    {RLIMIT_NOFILE, 1024, "open files (ulimit -n)", "files"}, /* the daemon raises it further */
    {RLIMIT_NPROC, RLIM_INFINITY, NULL, NULL},
    {RLIMIT_MEMLOCK, RLIM_INFINITY, NULL, NULL},
    {RLIMIT_SIGPENDING, RLIM_INFINITY, NULL, NULL},
    {RLIMIT_NICE, 20, NULL, NULL}, /* allows a nice value of 0 */
    {RLIMIT_CORE, 0, NULL, NULL},
};

static void reset_limit(const struct limit *limit)
{
    struct rlimit old;
    if (getrlimit(limit->resource, &old) != 0)
        return;
    rlim_t hard = old.rlim_max > limit->wanted ? old.rlim_max : limit->wanted;
    if (setrlimit(limit->resource, &(struct rlimit){limit->wanted, hard}) == 0)
        return;
    setrlimit(limit->resource, &(struct rlimit){old.rlim_max, old.rlim_max});
    if (limit->name)
        complain("cupjd keeps its starter's hard limit on %s: %llu %s", limit->name,
                 (unsigned long long)old.rlim_max, limit->unit);
}

static void reset_scheduling(void)
{
    /* The kernel cuts this down to the cpuset, which is what a batch system gives the job. */
    cpu_set_t all[MOST_CORES / CPU_SETSIZE];
    memset(all, 0xFF, sizeof all);
    if (sched_setaffinity(0, sizeof all, all) != 0)
        complain("cupjd keeps its starter's CPU affinity: %m");
    if (setpriority(PRIO_PROCESS, 0, 0) != 0)
        complain("cupjd keeps its starter's nice value of %d", getpriority(PRIO_PROCESS, 0));
    if (sched_getscheduler(0) != SCHED_OTHER &&
        sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0}) != 0)
        complain("cupjd keeps its starter's scheduling policy: %m");
    /* These fail only where the starter could not have changed them either. */
    syscall(SYS_ioprio_set, IO_PRIORITY_OF_PROCESS, 0, 0);
    prctl(PR_SET_TIMERSLACK, USUAL_TIMER_SLACK_NS, 0UL, 0UL, 0UL);
}

static void reset_memory(void)
{
    syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0UL);
    prctl(PR_SET_THP_DISABLE, 0UL, 0UL, 0UL, 0UL);
    personality(PER_LINUX); /* a debugger turns off address randomisation */
    int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    if (write(fd, "0", 1) < 0)
        complain("cupjd keeps its starter's oom_score_adj: %m");
    close(fd);
}

static void reset_signals(void)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
}

/* Alarms and other timers need nothing, as fork() has cleared them. */
bool detach_process(int log)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (setsid() < 0 || chdir("/") != 0 || dup2(null, STDIN_FILENO) < 0 ||
        dup2(null, STDOUT_FILENO) < 0 || dup2(log, STDERR_FILENO) < 0)
        return false;
    /* A pipe left open in the daemon would keep the caller's shell or mpirun waiting. */
    descriptors_close_above(STDERR_FILENO);
    umask(077);
    signal(SIGXFSZ, SIG_IGN); /* the log may be longer than a limit that stays */
    for (size_t i = 0; i < COUNT(limits); i++)
        reset_limit(&limits[i]);
    reset_scheduling();
    reset_memory();
    reset_signals();
    return true;
}

char **detach_environment(void)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char **kept = needed(calloc(count + 1, sizeof *kept)), **next = kept;
    for (char **variable = environ; *variable; variable++)
        for (size_t i = 0; i < COUNT(passed_variables); i++)
            if (text_starts_with(*variable, passed_variables[i]))
                *next++ = *variable;
    return kept;
}
