#include "daemon/worker/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "util/buffer.h"

/* None of these takes a path or names another process. newfstatat is missing on purpose: libc uses
 * it for fstat(), but it takes a path too. */
/* clang-format off */
static const char *const allowed_calls[] = {
    /* Descriptors. */
    "read", "readv", "pread64", "write", "writev", "pwrite64", "lseek", "fstat", "ftruncate",
    "dup", "close", "recvmsg", "sendto",
    /* Memory. */
    "brk", "munmap", "mremap", "mprotect",
    /* Threads. */
    "futex", "rseq", "set_robust_list", "sched_yield", "sched_getaffinity",
    "sched_get_priority_min", "sched_get_priority_max",
    /* Questions about itself, the time and the machine. */
    "getpid", "gettid", "getuid", "geteuid", "getrusage", "getrlimit", "getrandom",
    "clock_gettime", "clock_nanosleep", "nanosleep", "gettimeofday", "time", "times", "sysinfo",
    /* Signals, and its end. */
    "rt_sigprocmask", "rt_sigreturn", "sigaltstack", "restart_syscall", "exit", "exit_group"};
/* clang-format on */

/* The driver's threads wait for its devices, and wake each other. */
static const char *const allowed_for_gpus[] = {"mmap",     "sendmsg",       "poll",   "ppoll",
                                               "eventfd2", "pipe2",         "dup2",   "dup3",
                                               "mbind",    "get_mempolicy", "getcpu", "uname"};

/* The second byte of an ioctl() says whose it is: nvidia-uvm's two, the GPU's, and WSL's. Those of
 * sockets could have the kernel signal the daemon. */
static const uint8_t gpu_ioctl_types[] = {0x00, 0x07, 'F', 'G'};

/* Linux 5.3 brought clone3, and 5.13 Landlock. A package that is built with older headers must know
 * them all the same. There, SCMP_SYS() gives a number that matches no call. */
#ifndef SYS_clone3
#define SYS_clone3 435
#endif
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

static int allow_all(scmp_filter_ctx filter, const char *const *calls, size_t count)
{
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++) {
        int call = seccomp_syscall_resolve_name(calls[i]);
        if (call >= 0)
            result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 0);
    }
    return result;
}

static int allow_gpus(scmp_filter_ctx filter)
{
    static const int commands[] = {F_GETFD, F_SETFD, F_SETFL, F_DUPFD_CLOEXEC};
    int result = allow_all(filter, allowed_for_gpus, COUNT(allowed_for_gpus));
    for (size_t i = 0; i < COUNT(gpu_ioctl_types) && result == 0; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(ioctl), 1,
                                  SCMP_A1(SCMP_CMP_MASKED_EQ, 0xFF00, gpu_ioctl_types[i] << 8));
    for (size_t i = 0; i < COUNT(commands) && result == 0; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fcntl), 1,
                                  SCMP_A1(SCMP_CMP_EQ, (scmp_datum_t)commands[i], 0));
    return result;
}

/* libc gives new advice from time to time, as 2.42 does for a thread's stack. It does so with all
 * signals blocked, when a trap would kill. So any other is answered as an old kernel would. */
static int add_advice(scmp_filter_ctx filter, enum sandbox sandbox)
{
    int result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EINVAL), SCMP_SYS(madvise), 1,
                                  SCMP_A2(SCMP_CMP_GT, MADV_DONTDUMP, 0));
    for (int advice = 0; advice <= MADV_DONTDUMP && result == 0; advice++) {
        /* What allocators, a sanitizer's among them, and the driver say about their own pages. */
        bool is_known =
            advice <= MADV_FREE || advice >= MADV_HUGEPAGE ||
            (sandbox == SANDBOX_GPU && (advice == MADV_DONTFORK || advice == MADV_DOFORK));
        result =
            seccomp_rule_add(filter, is_known ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(EINVAL),
                             SCMP_SYS(madvise), 1, SCMP_A2(SCMP_CMP_EQ, (scmp_datum_t)advice, 0));
    }
    return result;
}

static int add_rules(scmp_filter_ctx filter, enum sandbox sandbox)
{
    const struct {
        uint32_t action;
        int call;
        struct scmp_arg_cmp only_if[2];
    } rules[] = {
        /* A filter cannot see clone3's flags. On ENOSYS libc falls back to clone. */
        {SCMP_ACT_ERRNO(ENOSYS), SYS_clone3, {{0}}},
        /* Shared memory would stay when it is no longer resident, and so could not be weighed. */
        {SCMP_ACT_ALLOW, SCMP_SYS(mmap), {{3, SCMP_CMP_MASKED_EQ, MAP_SHARED, 0}}},
        /* abort() */
        {SCMP_ACT_ALLOW, SCMP_SYS(tgkill), {{0, SCMP_CMP_EQ, (scmp_datum_t)getpid(), 0}}},
        /* Its own limits may be read. NVRTC raises those of its stack and its time. */
        {SCMP_ACT_ALLOW, SCMP_SYS(prlimit64), {{0, SCMP_CMP_EQ, 0, 0}, {2, SCMP_CMP_EQ, 0, 0}}},
        {SCMP_ACT_ALLOW,
         SCMP_SYS(prlimit64),
         {{0, SCMP_CMP_EQ, 0, 0}, {1, SCMP_CMP_EQ, RLIMIT_STACK, 0}}},
        {SCMP_ACT_ALLOW,
         SCMP_SYS(prlimit64),
         {{0, SCMP_CMP_EQ, 0, 0}, {1, SCMP_CMP_EQ, RLIMIT_CPU, 0}}},
        /* fdopen(). F_SETOWN could signal others. */
        {SCMP_ACT_ALLOW, SCMP_SYS(fcntl), {{1, SCMP_CMP_EQ, F_GETFL, 0}}},
        /* Succeeds and does nothing, so that a signal or a crash is a death, which is not cached,
         * and never a failed compile, which is. */
        {SCMP_ACT_ERRNO(0), SCMP_SYS(rt_sigaction), {{0}}},
    };
    int result = allow_all(filter, allowed_calls, COUNT(allowed_calls));
    for (size_t i = 0; i < COUNT(rules) && result == 0; i++) {
        const struct scmp_arg_cmp *only_if = rules[i].only_if;
        unsigned count = only_if[1].op ? 2 : only_if[0].op ? 1 : 0;
        result = seccomp_rule_add_array(filter, rules[i].action, rules[i].call, count, only_if);
    }
    if (result == 0)
        result = add_advice(filter, sandbox);
    if (result == 0 && sandbox >= SANDBOX_COMPILER) /* threads, but no processes */
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
                                  SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD));
    return result == 0 && sandbox == SANDBOX_GPU ? allow_gpus(filter) : result;
}

#if defined(__x86_64__)
#define ARGUMENT(context, n) (context)->uc_mcontext.gregs[(int[]){REG_RDI, REG_RSI, REG_RDX}[n]]
#define RESULT(context) (context)->uc_mcontext.gregs[REG_RAX]
#elif defined(__aarch64__)
#define ARGUMENT(context, n) (context)->uc_mcontext.regs[n]
#define RESULT(context) (context)->uc_mcontext.regs[0]
#endif

static sandbox_opener *opener;

void sandbox_open_with(sandbox_opener *new)
{
    opener = new;
}

static struct {
    volatile sig_atomic_t happened;
    int call;
    char path[200];
} denial;

/* libc asks these for the count of cores and the like, and does as well without. */
static bool is_harmless(const char *path)
{
    return text_starts_with(path, "/sys/devices/system/cpu") ||
           text_starts_with(path, "/proc/sys/vm/") || strcmp(path, "/proc/stat") == 0;
}

/* Fails the call, as the filter could have, and keeps the first that matters. */
static long deny(int call, const char *path)
{
    if (!denial.happened && !(path && is_harmless(path))) {
        denial.happened = true;
        denial.call = call;
        if (path)
            memcpy(denial.path, path, strnlen(path, sizeof denial.path - 1));
    }
    errno = EPERM;
    return -1;
}

/* Does with allowed calls what needs no more than the descriptors at hand. */
static long stand_in_for(int call, const ucontext_t *context)
{
    bool has_path = call == SYS_openat || call == SYS_newfstatat;
    const char *path = has_path ? (const char *)ARGUMENT(context, 1) : NULL;
    if (path && call == SYS_newfstatat && !*path)
        return syscall(SYS_fstat, ARGUMENT(context, 0), ARGUMENT(context, 2));
    if (path && call == SYS_openat && opener) {
        int fd = opener(path, (int)ARGUMENT(context, 2));
        if (fd >= 0 || errno != EPERM)
            return fd;
    }
    return deny(call, path);
}

static void on_trap(int signal, siginfo_t *info, void *registers)
{
    (void)signal;
    ucontext_t *context = registers;
    int kept = errno;
    long result = stand_in_for(info->si_syscall, context);
    RESULT(context) = result < 0 ? -errno : result;
    errno = kept;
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

void sandbox_forget_denial(void)
{
    memset(&denial, 0, sizeof denial);
}

/* Returns an errno. */
static int enter(enum sandbox sandbox)
{
    struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSYS, &action, NULL) != 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
        return errno;
    deny_all_paths();
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_TRAP);
    int result = filter ? add_rules(filter, sandbox) : -ENOMEM;
    if (result == 0 && sandbox == SANDBOX_GPU) /* the driver has started threads */
        result = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    return -result;
}

const char *sandbox_enter(enum sandbox sandbox)
{
    static char text[128];
    int failure = enter(sandbox);
    if (!failure)
        return NULL;
    snprintf(text, sizeof text, "the workers' sandbox cannot be set up: %s", strerror(failure));
    return text;
}

/* To the broker. It comes with a socket for the answer, which is an errno and the file. */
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
