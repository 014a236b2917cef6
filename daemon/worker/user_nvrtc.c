#include "daemon/worker/user_nvrtc.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "daemon/worker/files.h"
#include "daemon/worker/nvrtc.h"
#include "daemon/worker/sandbox.h"

/* What NVRTC and its builtins are linked against. The sandbox lets the loader open no file. */
static const char *const system_libraries[] = {
    "libpthread.so.0", "librt.so.1", "libdl.so.2", "libm.so.6", "libstdc++.so.6", "libgcc_s.so.1"};

/* Bounds on what does not count as a worker's resident memory. */
static const struct {
    int resource;
    rlim_t most;
} limits[] = {
    {RLIMIT_FSIZE, GIB}, /* a precompiled header */
    {RLIMIT_NOFILE, 256},
};

/* A file that is open already, and the made-up path under which the loader can open it again. */
static struct loan {
    const char *path;
    int fd;
} files[USER_FILE_COUNT + 1] = {
    [USER_FILE_LIBRARY] = {VIRTUAL_ROOT "libnvrtc.so"},
    [USER_FILE_BUILTINS] = {VIRTUAL_ROOT "libnvrtc-builtins.so"},
};
static struct report *held;

bool user_nvrtc_receive(struct report *report)
{
    for (struct loan *file = files; file->path; file++) {
        descriptor_receive(FORK_SERVER_SOCKET, &(char){0}, 1, &file->fd);
        if (file->fd < 0) {
            snprintf(report->problem, sizeof report->problem, "its files did not reach a worker");
            return false;
        }
    }
    for (size_t i = 0; i < COUNT(system_libraries); i++)
        dlopen(system_libraries[i], RTLD_NOW | RTLD_LOCAL);
    tzset(); /* it reads a file */
    held = report;
    return true;
}

bool user_nvrtc_is_held(void)
{
    return held != NULL;
}

/* An inherited descriptor would share its offset with other users' workers. */
static bool open_anew(struct loan *file)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file->fd);
    int own = open(path, O_RDONLY | O_CLOEXEC);
    if (own < 0)
        return false;
    descriptor_close(&file->fd);
    file->fd = own;
    return true;
}

static void lower_limits(void)
{
    for (size_t i = 0; i < COUNT(limits); i++) {
        struct rlimit limit;
        if (getrlimit(limits[i].resource, &limit) == 0) {
            rlim_t most = limit.rlim_cur < limits[i].most ? limit.rlim_cur : limits[i].most;
            setrlimit(limits[i].resource, &(struct rlimit){most, most});
        }
    }
}

static int lend(const char *path, int flags)
{
    (void)flags;
    for (const struct loan *file = files; file->path; file++)
        if (strcmp(path, file->path) == 0)
            return lseek(file->fd, 0, SEEK_SET) == 0 ? dup(file->fd) : -1;
    errno = EPERM;
    return -1;
}

static const char *load(void)
{
    struct layout layout = {.nvrtc = files[USER_FILE_LIBRARY].path,
                            .builtins = files[USER_FILE_BUILTINS].path};
    /* As it is set up, NVRTC looks for files. With no client to ask, it finds none. */
    struct arena *arena = arena_new();
    struct work work = work_begin(job_new(arena, JOB_EXACT_COMPILE, 1), -1, -1);
    work.job->parts[0].name = "";
    files_begin(&work);
    sandbox_open_with(lend);
    nvrtc_load(&layout, NULL, held);
    sandbox_open_with(NULL);
    files_end();
    arena_release(arena);
    if (sandbox_denial() && !held->problem[0])
        snprintf(held->problem, sizeof held->problem,
                 "as it loads it calls %s, which the sandbox denies", sandbox_denial());
    return held->problem[0] ? held->problem : NULL;
}

const char *user_nvrtc_enter(void)
{
    for (struct loan *file = files; file->path; file++)
        if (!open_anew(file))
            return "a worker cannot open the library through /proc";
    lower_limits();
    const char *obstacle = sandbox_enter(SANDBOX_STRANGER);
    return obstacle ? obstacle : load();
}
