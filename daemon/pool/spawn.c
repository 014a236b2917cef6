#include "daemon/pool/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/strings.h"
#include "daemon/job/frames.h"

#define WORKER_PROGRAM "../lib/cupj/cupj-worker"

/* Nothing else reaches a worker: no secret, and no NVRTC_APPEND_FLAGS behind the key's back. */
static const char *const passed_variables[] = {
    "LD_LIBRARY_PATH=", "CUDA_VISIBLE_DEVICES=", "CUDA_MPS_", "TZ=",
    "ASAN_OPTIONS=",    "UBSAN_OPTIONS="};

static struct strings environment(struct arena *arena)
{
    struct strings kept = {0};
    for (char **variable = environ; *variable; variable++)
        for (size_t i = 0; i < COUNT(passed_variables); i++)
            if (text_starts_with(*variable, passed_variables[i]))
                strings_add(&kept, arena, *variable);
    /* With TZ unset, libc looks at this file again at each use, and the sandbox would fail that. */
    if (!getenv("TZ"))
        strings_add(&kept, arena, "TZ=:/etc/localtime");
    strings_add(&kept, arena, NULL);
    return kept;
}

const char *spawn_program(void)
{
    /* Found once: after an upgrade, /proc/self/exe names a deleted file. */
    static char path[PATH_MAX + sizeof WORKER_PROGRAM];
    if (!path[0] && readlink("/proc/self/exe", path, PATH_MAX) > 0)
        memcpy(strrchr(path, '/') + 1, WORKER_PROGRAM, sizeof WORKER_PROGRAM);
    return path;
}

/* The program as it was when the daemon started, or -1. An upgrade or a removal takes its name, and
 * leaves this descriptor good. */
static int own_program(void)
{
    static int kept = -1;
    int opened = kept < 0 ? open(spawn_program(), O_PATH | O_CLOEXEC) : -1;
    if (opened >= 0)
        kept = fcntl(opened, F_DUPFD_CLOEXEC, FORK_SERVER_SOCKET + 1);
    descriptor_close(&opened);
    return kept;
}

/* posix_spawn() does not copy the page tables, as uv_spawn() would. */
int spawn_fork_server(pid_t *pid, const char *role, const char *root, size_t job_memory, int socket)
{
    struct arena *arena = arena_new();
    const char *arguments[] = {
        "cupj-worker", FRAMES_VERSION, role, arena_printf(arena, "%zu", job_memory), root, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, FORK_SERVER_SOCKET);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawnattr_init(&attributes);
    /* A group of its own, so that a terminal's Ctrl-C drains the daemon and kills no job. */
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

    /* A network file system may forget a removed file. Then the one at the path has to do. */
    const char *programs[] = {arena_printf(arena, "/proc/self/fd/%d", own_program()),
                              spawn_program()};
    int failure = -1;
    for (size_t i = 0; i < COUNT(programs) && failure; i++)
        failure = posix_spawn(pid, programs[i], &actions, &attributes, (char **)arguments,
                              (char **)environment(arena).items);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    arena_release(arena);
    return failure;
}
