#include "daemon/worker/apart.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "daemon/worker/forks.h"
#include "daemon/worker/serve.h"

/* Each is many times what NVRTC needs. */
enum {
    CPU_SECONDS = 4,
    ALL_SECONDS = 40, /* from the first fork to the last end */
    RESIDENT_BYTES = GIB,
    WEIGH_EVERY_NS = 50 * 1000 * 1000
};

static uint64_t deadline_us;

void *apart_share(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        memory_exhausted();
    return memory;
}

void apart_unshare(void *memory, size_t size)
{
    munmap(memory, size);
}

pid_t apart_start(void (*run)(void *context, const char *obstacle), void *context)
{
    if (!deadline_us)
        deadline_us = work_clock_us() + ALL_SECONDS * 1000000UL;
    pid_t pid = forks_start();
    if (pid == 0) {
        setrlimit(RLIMIT_CPU, &(struct rlimit){CPU_SECONDS, CPU_SECONDS});
        run(context, serve_isolate(true));
        _Exit(0);
    }
    return pid;
}

void apart_await(pid_t *pids, size_t count, size_t awaited)
{
    sigset_t exits;
    sigemptyset(&exits);
    sigaddset(&exits, SIGCHLD);
    while (pids[awaited] > 0 && !forks_reap(pids[awaited], NULL, WNOHANG)) {
        for (size_t i = 0; i < count; i++)
            if (pids[i] > 0 && !forks_kill_if_over(pids[i], RESIDENT_BYTES) &&
                work_clock_us() > deadline_us)
                kill(pids[i], SIGKILL);
        sigtimedwait(&exits, NULL, &(struct timespec){.tv_nsec = WEIGH_EVERY_NS});
    }
    pids[awaited] = 0;
}
