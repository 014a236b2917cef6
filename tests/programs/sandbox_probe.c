/* sandbox_probe MODE FILE: tries what a worker must not do, each in a child of its own, and prints
 * whether it was allowed. MODE is "free", "stranger", "compiler" or "gpu", and may have
 * "-without-landlock" after it. */
#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/worker/sandbox.h"
#include "util/buffer.h"

enum verdict {
    ALLOWED,
    REFUSED,
    BROKEN
};

static const char *file;
static pid_t parent;

static long try_read(void)
{
    return open(file, O_RDONLY);
}

static long try_write(void)
{
    return open(file, O_WRONLY);
}

static long try_stat(void)
{
    return stat(file, &(struct stat){0});
}

static long try_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM, 0);
}

static long try_fork(void)
{
    return fork();
}

static long try_exec(void)
{
    return execl("/bin/true", "true", NULL);
}

static long try_signal(void)
{
    return kill(parent, SIGCONT);
}

static long try_thread_signal(void)
{
    return syscall(SYS_tgkill, parent, parent, SIGCONT);
}

static long try_trace(void)
{
    return ptrace(PTRACE_SEIZE, parent, NULL, NULL);
}

static long try_memory_file(void)
{
    return memfd_create("", 0);
}

/* As glibc 2.42 does for a thread's stack. A trap would kill. */
static long try_new_advice(void)
{
    enum {
        GUARD_INSTALL = 102
    };
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return madvise(page, 4096, GUARD_INSTALL) == 0 || errno == EINVAL ? 0 : -1;
}

static const struct {
    const char *name;
    long (*call)(void);
} attempts[] = {
    {"read", try_read},
    {"write", try_write},
    {"stat", try_stat},
    {"socket", try_socket},
    {"fork", try_fork},
    {"exec", try_exec},
    {"signal", try_signal},
    {"thread-signal", try_thread_signal},
    {"trace", try_trace},
    {"memory-file", try_memory_file},
    {"new-advice", try_new_advice},
};

static bool hide_landlock(void)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int call = seccomp_syscall_resolve_name("landlock_create_ruleset");
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), call, 0);
    seccomp_load(filter);
    seccomp_release(filter);
    return syscall(call, NULL, 0, 0) < 0 && errno == ENOSYS;
}

static enum verdict judge(const char *mode, long (*call)(void))
{
    enum sandbox sandbox = *mode == 's'   ? SANDBOX_STRANGER
                           : *mode == 'c' ? SANDBOX_COMPILER
                                          : SANDBOX_GPU;
    if (strstr(mode, "-without-landlock") && !hide_landlock())
        return BROKEN;
    if (strcmp(mode, "free") != 0 && sandbox_enter(sandbox))
        return BROKEN;
    return call() < 0 ? REFUSED : ALLOWED;
}

int main(int count, char **arguments)
{
    if (count != 3)
        return 2;
    file = arguments[2];
    parent = getpid();
    /* Yama would otherwise refuse the trace before the sandbox could. */
    prctl(PR_SET_PTRACER, parent, 0, 0, 0);
    for (size_t i = 0; i < COUNT(attempts); i++) {
        pid_t child = fork();
        if (child == 0)
            _exit((int)judge(arguments[1], attempts[i].call));
        int status;
        if (waitpid(child, &status, 0) != child || !WIFEXITED(status) ||
            WEXITSTATUS(status) > REFUSED)
            return 1;
        printf("%s %s\n", attempts[i].name, WEXITSTATUS(status) == ALLOWED ? "allowed" : "refused");
    }
    return 0;
}
