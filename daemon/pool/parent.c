#include "daemon/pool/parent.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"

/* Every build waits for a parent that is loading. This is enough for a cold network file system. */
#define LOAD_SECONDS 60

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

static const char *worker_program(void)
{
    /* Found once: after an upgrade, /proc/self/exe names a deleted file. */
    static char path[PATH_MAX + sizeof WORKER_PROGRAM];
    if (!path[0] && readlink("/proc/self/exe", path, PATH_MAX) > 0)
        memcpy(strrchr(path, '/') + 1, WORKER_PROGRAM, sizeof WORKER_PROGRAM);
    return path;
}

/* posix_spawn() does not copy the page tables, as uv_spawn() would. Returns an errno. */
static int spawn(pid_t *pid, const char *root, size_t job_memory, int socket)
{
    struct arena *arena = arena_new();
    const char *arguments[] = {"cupj-worker", root ? "toolkit" : "driver",
                               arena_printf(arena, "%zu", job_memory), root, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, PARENT_SOCKET);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawnattr_init(&attributes);
    /* A group of its own, so that a terminal's Ctrl-C drains the daemon and does not kill the jobs.
     */
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    int failure = posix_spawn(pid, worker_program(), &actions, &attributes, (char **)arguments,
                              (char **)environment(arena).items);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    arena_release(arena);
    return failure;
}

static void announce(struct parent *parent)
{
    if (parent->changed)
        parent->changed(parent->context);
}

static void stop_watching(struct watch **watch)
{
    watch_free(*watch);
    *watch = NULL;
}

static void on_changes(void *context, int events)
{
    (void)events;
    struct parent *parent = context;
    stop_watching(&parent->changes);
    parent->stale = true;
    announce(parent);
}

static void lose(struct parent *parent)
{
    stop_watching(&parent->control);
    parent->socket = -1;
    parent->stale = parent->state == PARENT_READY;
    parent->state = PARENT_BROKEN;
    if (!parent->report.problem[0])
        snprintf(parent->report.problem, sizeof parent->report.problem,
                 "the process that loads it has died");
    announce(parent);
    for (struct child *child; (child = LIST_FIRST(struct child, link, &parent->children));) {
        list_remove(&child->link);
        child->exited(child, NULL);
    }
}

static bool receive_report(struct parent *parent)
{
    int changes;
    struct report report;
    bool whole =
        descriptor_receive(parent->socket, &report, sizeof report, &changes) == sizeof report;
    if (whole)
        parent->report = report;
    if (!whole || report.problem[0]) {
        descriptor_close(&changes);
        return false;
    }
    if (changes >= 0) {
        parent->changes = watch_new(changes, on_changes, parent);
        watch_set(parent->changes, UV_READABLE);
    }
    parent->state = PARENT_READY;
    announce(parent);
    return true;
}

static bool receive_control(struct parent *parent)
{
    struct control control;
    if (recv(parent->socket, &control, sizeof control, 0) != sizeof control)
        return false;
    if (control.type == CONTROL_CHANGED)
        on_changes(parent, 0);
    LIST_EACH (child, struct child, link, &parent->children) {
        if (control.type == CONTROL_EXITED && child->number == control.worker) {
            list_remove(&child->link);
            child->exited(child, &control);
            break;
        }
    }
    return true;
}

static void on_control(void *context, int events)
{
    (void)events;
    struct parent *parent = parent_hold(context);
    if (!(parent->state == PARENT_LOADING ? receive_report(parent) : receive_control(parent)))
        lose(parent);
    parent_release(parent);
}

static void on_deadline(void *context)
{
    struct parent *parent = context;
    if (parent->state != PARENT_LOADING)
        return;
    snprintf(parent->report.problem, sizeof parent->report.problem,
             "it did not load within %d seconds", LOAD_SECONDS);
    kill(parent->pid, SIGKILL);
    lose(parent_hold(parent));
    parent_release(parent);
}

struct parent *parent_start(const char *root, size_t job_memory, loop_callback *changed,
                            void *context)
{
    static uint64_t serial;
    struct parent *parent = NEW(struct parent);
    *parent = (struct parent){.holders = 1,
                              .serial = ++serial,
                              .has_toolkit = root != NULL,
                              .socket = -1,
                              .changed = changed,
                              .context = context};
    list_init(&parent->children);

    int ends[2] = {-1, -1};
    int failure = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0
                      ? errno
                      : spawn(&parent->pid, root, job_memory, ends[1]);
    descriptor_close(&ends[1]);
    if (failure) {
        descriptor_close(&ends[0]);
        parent->state = PARENT_BROKEN;
        snprintf(parent->report.problem, sizeof parent->report.problem, "cannot run %s: %s",
                 worker_program(), strerror(failure));
        return parent;
    }
    parent->deadline = timer_new(on_deadline, parent);
    timer_start(parent->deadline, LOAD_SECONDS * 1000UL);
    parent->socket = ends[0];
    parent->control = watch_new(ends[0], on_control, parent);
    watch_set(parent->control, UV_READABLE);
    return parent;
}

struct parent *parent_hold(struct parent *parent)
{
    parent->holders++;
    return parent;
}

void parent_release(struct parent *parent)
{
    if (!parent || --parent->holders)
        return;
    /* One that is loading or stopped would not see its socket close, and the daemon waits for it.
     */
    if (parent->state != PARENT_BROKEN && waitpid(parent->pid, NULL, WNOHANG) == 0)
        kill(parent->pid, parent->state == PARENT_LOADING ? SIGKILL : SIGCONT);
    watch_free(parent->control);
    watch_free(parent->changes);
    timer_free(parent->deadline);
    free(parent);
}

int parent_fork(struct parent *parent, struct child *child)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    struct control fork = {.type = CONTROL_FORK, .worker = child->number = ++parent->last_child};
    if (descriptor_send(parent->socket, &fork, sizeof fork, ends[1]))
        list_append(&parent->children, &child->link);
    else
        descriptor_close(&ends[0]);
    close(ends[1]);
    return ends[0];
}

void parent_kill(struct parent *parent, const struct child *child)
{
    struct control order = {.type = CONTROL_KILL, .worker = child->number};
    /* A parent that takes no orders is of no use. It ends, with its workers, when its socket does.
     */
    if (!descriptor_send(parent->socket, &order, sizeof order, -1))
        shutdown(parent->socket, SHUT_RDWR);
}
