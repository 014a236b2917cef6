#include "daemon/pool/fork_server.h"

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
#include "daemon/base/strings.h"

/* Every build waits for a server that is loading. This is enough for a cold network file system. */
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
    posix_spawn_file_actions_adddup2(&actions, socket, FORK_SERVER_SOCKET);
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

static void announce(struct fork_server *server)
{
    if (server->changed)
        server->changed(server->context);
}

static void stop_watching(struct watch **watch)
{
    watch_free(*watch);
    *watch = NULL;
}

static void on_changes(void *context, int events)
{
    (void)events;
    struct fork_server *server = context;
    stop_watching(&server->changes);
    server->stale = true;
    announce(server);
}

static void lose(struct fork_server *server)
{
    stop_watching(&server->control);
    server->socket = -1;
    server->stale = server->state == FORK_SERVER_READY;
    server->state = FORK_SERVER_BROKEN;
    if (!server->report.problem[0])
        snprintf(server->report.problem, sizeof server->report.problem,
                 "the process that loads it has died");
    announce(server);
    for (struct child *child; (child = LIST_FIRST(struct child, link, &server->children));) {
        list_remove(&child->link);
        child->exited(child, NULL);
    }
}

static bool receive_report(struct fork_server *server)
{
    int changes;
    struct report report;
    bool whole =
        descriptor_receive(server->socket, &report, sizeof report, &changes) == sizeof report;
    if (whole)
        server->report = report;
    if (!whole || report.problem[0]) {
        descriptor_close(&changes);
        return false;
    }
    if (changes >= 0) {
        server->changes = watch_new(changes, on_changes, server);
        watch_set(server->changes, UV_READABLE);
    }
    server->state = FORK_SERVER_READY;
    announce(server);
    return true;
}

static bool receive_control(struct fork_server *server)
{
    struct control control;
    if (recv(server->socket, &control, sizeof control, 0) != sizeof control)
        return false;
    if (control.type == CONTROL_CHANGED)
        on_changes(server, 0);
    LIST_EACH (child, struct child, link, &server->children) {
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
    struct fork_server *server = fork_server_hold(context);
    if (!(server->state == FORK_SERVER_LOADING ? receive_report(server) : receive_control(server)))
        lose(server);
    fork_server_release(server);
}

static void on_deadline(void *context)
{
    struct fork_server *server = context;
    if (server->state != FORK_SERVER_LOADING)
        return;
    snprintf(server->report.problem, sizeof server->report.problem,
             "it did not load within %d seconds", LOAD_SECONDS);
    kill(server->pid, SIGKILL);
    lose(fork_server_hold(server));
    fork_server_release(server);
}

struct fork_server *fork_server_start(const char *root, size_t job_memory, loop_callback *changed,
                                      void *context)
{
    static uint64_t serial;
    struct fork_server *server = NEW(struct fork_server);
    *server = (struct fork_server){.holders = 1,
                                   .serial = ++serial,
                                   .has_toolkit = root != NULL,
                                   .socket = -1,
                                   .changed = changed,
                                   .context = context};
    list_init(&server->children);

    int ends[2] = {-1, -1};
    int failure = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0
                      ? errno
                      : spawn(&server->pid, root, job_memory, ends[1]);
    descriptor_close(&ends[1]);
    if (failure) {
        descriptor_close(&ends[0]);
        server->state = FORK_SERVER_BROKEN;
        snprintf(server->report.problem, sizeof server->report.problem, "cannot run %s: %s",
                 worker_program(), strerror(failure));
        return server;
    }
    server->deadline = timer_new(on_deadline, server);
    timer_start(server->deadline, LOAD_SECONDS * 1000UL);
    server->socket = ends[0];
    server->control = watch_new(ends[0], on_control, server);
    watch_set(server->control, UV_READABLE);
    return server;
}

struct fork_server *fork_server_hold(struct fork_server *server)
{
    server->holders++;
    return server;
}

void fork_server_release(struct fork_server *server)
{
    if (!server || --server->holders)
        return;
    /* One that is loading or stopped would not see its socket close, and the daemon waits for it.
     */
    if (server->state != FORK_SERVER_BROKEN && waitpid(server->pid, NULL, WNOHANG) == 0)
        kill(server->pid, server->state == FORK_SERVER_LOADING ? SIGKILL : SIGCONT);
    watch_free(server->control);
    watch_free(server->changes);
    timer_free(server->deadline);
    free(server);
}

int fork_server_fork(struct fork_server *server, struct child *child)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    struct control fork = {.type = CONTROL_FORK, .worker = child->number = ++server->last_child};
    if (descriptor_send(server->socket, &fork, sizeof fork, ends[1]))
        list_append(&server->children, &child->link);
    else
        descriptor_close(&ends[0]);
    close(ends[1]);
    return ends[0];
}

void fork_server_kill(struct fork_server *server, const struct child *child)
{
    struct control order = {.type = CONTROL_KILL, .worker = child->number};
    /* A server that takes no orders is of no use. It ends, with its workers, when its socket does.
     */
    if (!descriptor_send(server->socket, &order, sizeof order, -1))
        shutdown(server->socket, SHUT_RDWR);
}
