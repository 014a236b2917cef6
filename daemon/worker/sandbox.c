#include "daemon/worker/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "proto/buffer.h"

/* None of these takes a path or names another process. newfstatat is missing on purpose: libc uses
 * it for fstat(), but it takes a path too. */
static const char *const allowed[] = {"read",
                                      "readv",
                                      "pread64",
                                      "write",
                                      "writev",
                                      "pwrite64",
                                      "lseek",
                                      "fstat",
                                      "ftruncate",
                                      "dup",
                                      "close",
                                      "recvmsg",
                                      "sendto",
                                      "memfd_create",
                                      "brk",
                                      "mmap",
                                      "munmap",
                                      "mremap",
                                      "mprotect",
                                      "futex",
                                      "rseq",
                                      "set_robust_list",
                                      "sched_yield",
                                      "sched_getaffinity",
                                      "getpid",
                                      "gettid",
                                      "getuid",
                                      "geteuid",
                                      "getrusage",
                                      "getrlimit",
                                      "getrandom",
                                      "clock_gettime",
                                      "clock_nanosleep",
                                      "nanosleep",
                                      "gettimeofday",
                                      "time",
                                      "times",
                                      "sysinfo",
                                      "rt_sigprocmask",
                                      "rt_sigreturn",
                                      "sigaltstack",
                                      "restart_syscall",
                                      "exit",
                                      "exit_group"};

/* Linux 5.13 brought Landlock. A package that is built with older headers must still use it. */
#ifndef SYS_landlock_create_ruleset
#define SYS_landlock_create_ruleset 444
#define SYS_landlock_restrict_self 446
#endif

/* A second wall behind seccomp, on kernels that have it: a rule set that allows nothing. */
static void deny_all_paths(void)
{
    uint64_t handled = (1 << 13) - 1; /* each right to a file that its first version knows */
    long ruleset = syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (ruleset >= 0) {
        syscall(SYS_landlock_restrict_self, ruleset, 0);
        close((int)ruleset);
    }
}

static int add_rules(scmp_filter_ctx filter)
{
    const struct {
        uint32_t action;
        int call;
        struct scmp_arg_cmp only_if;
    } rules[] = {
        /* Threads, for split compilation, but no processes. */
        {SCMP_ACT_ALLOW, SCMP_SYS(clone), {0, SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD}},
        /* A filter cannot see clone3's flags. On ENOSYS libc falls back to clone. */
        {SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), {0}},
        /* abort() */
        {SCMP_ACT_ALLOW, SCMP_SYS(tgkill), {0, SCMP_CMP_EQ, (scmp_datum_t)getpid(), 0}},
        /* NVRTC raises its own stack limit. */
        {SCMP_ACT_ALLOW, SCMP_SYS(prlimit64), {0, SCMP_CMP_EQ, 0, 0}},
        /* fdopen(). F_SETOWN could signal others. */
        {SCMP_ACT_ALLOW, SCMP_SYS(fcntl), {1, SCMP_CMP_EQ, F_GETFL, 0}},
        {SCMP_ACT_ALLOW, SCMP_SYS(madvise), {2, SCMP_CMP_LE, MADV_FREE, 0}},
        /* What allocators, a sanitizer's among them, say about their own pages. */
        {SCMP_ACT_ALLOW, SCMP_SYS(madvise), {2, SCMP_CMP_EQ, MADV_HUGEPAGE, 0}},
        {SCMP_ACT_ALLOW, SCMP_SYS(madvise), {2, SCMP_CMP_EQ, MADV_NOHUGEPAGE, 0}},
        {SCMP_ACT_ALLOW, SCMP_SYS(madvise), {2, SCMP_CMP_EQ, MADV_DONTDUMP, 0}},
        /* Succeeds and does nothing, so that a signal or a crash is a death, which is not cached,
         * and never a failed compile, which is. */
        {SCMP_ACT_ERRNO(0), SCMP_SYS(rt_sigaction), {0}},
    };
    int result = 0;
    for (size_t i = 0; i < COUNT(allowed) && result == 0; i++) {
        int call = seccomp_syscall_resolve_name(allowed[i]);
        if (call >= 0)
            result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 0);
    }
    for (size_t i = 0; i < COUNT(rules) && result == 0; i++)
        result = seccomp_rule_add_array(filter, rules[i].action, rules[i].call,
                                        rules[i].only_if.op ? 1 : 0, &rules[i].only_if);
    return result;
}

#if defined(__x86_64__)
#define SECOND_ARGUMENT(context) (context)->uc_mcontext.gregs[REG_RSI]
#define RESULT(context) (context)->uc_mcontext.gregs[REG_RAX]
#elif defined(__aarch64__)
#define SECOND_ARGUMENT(context) (context)->uc_mcontext.regs[1]
#define RESULT(context) (context)->uc_mcontext.regs[0]
#endif

static struct {
    volatile sig_atomic_t happened;
    int call;
    char path[200];
} denial;

/* libc asks these for a buffer's size and the count of cores, and does as well without. */
static bool is_harmless(const char *path)
{
    return !*path || text_starts_with(path, "/sys/devices/system/cpu") ||
           text_starts_with(path, "/proc/sys/vm/") || strcmp(path, "/proc/stat") == 0;
}

/* Fails the call, as the filter could have, and keeps the first that matters. */
static void on_denied(int signal, siginfo_t *info, void *registers)
{
    (void)signal;
    ucontext_t *context = registers;
    bool has_path = info->si_syscall == SYS_openat || info->si_syscall == SYS_newfstatat;
    const char *path = has_path ? (const char *)SECOND_ARGUMENT(context) : NULL;
    if (!denial.happened && !(path && is_harmless(path))) {
        denial.happened = true;
        denial.call = info->si_syscall;
        if (path)
            memcpy(denial.path, path, strnlen(path, sizeof denial.path - 1));
    }
    RESULT(context) = -EPERM;
}

const char *sandbox_denial(void)
{
    static char text[256];
    if (!denial.happened)
        return NULL;
    char *call = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, denial.call);
    snprintf(text, sizeof text, "%s(%s)", call ? call : "syscall", denial.path);
    free(call);
    return text;
}

const char *sandbox_enter(void)
{
    struct sigaction action = {.sa_sigaction = on_denied, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSYS, &action, NULL) != 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
        return strerror(errno);
    deny_all_paths();
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_TRAP);
    int result = filter ? add_rules(filter) : -ENOMEM;
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    return result == 0 ? NULL : strerror(-result);
}
