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
#include "daemon/job/frames.h"

/* Starts the program cupj-worker. */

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

/* Where the program was installed. */
static const char *spawn_program(void)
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

/* `role` is "toolkit", which alone has a `root`, or "driver" or "user". `socket` stays the
 * caller's. Returns an errno. posix_spawn() does not copy the page tables, as uv_spawn() would. */
static int spawn_fork_server(pid_t *pid, const char *role, const char *root, size_t job_memory,
                             int socket)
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

/* The fork server. */

/* How long a server may owe us a word. They are counted a second at a time, so that the time for
 * which the daemon itself was stopped is not held against it. */
enum {
    LOAD_SECONDS = 60, /* enough for a cold network file system */
    ANSWER_SECONDS = 10
};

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
    struct report *report = &server->report;
    ssize_t size = descriptor_receive(server->socket, report, sizeof *report, &changes);
    report->problem[sizeof report->problem - 1] = '\0';
    if (size != sizeof *report || report->problem[0]) {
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
        if (child->number != control.worker)
            continue;
        if (control.type == CONTROL_FORKED && child->state == CHILD_ORDERED)
            child->state = CHILD_ALIVE;
        if (control.type == CONTROL_EXITED) {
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
    server->silent_seconds = 0;
    if (!(server->state == FORK_SERVER_LOADING ? receive_report(server) : receive_control(server)))
        lose(server);
    fork_server_release(server);
}

static bool owes_a_word(const struct fork_server *server)
{
    LIST_EACH (child, struct child, link, &server->children)
        if (child->state != CHILD_ALIVE)
            return true;
    return server->state == FORK_SERVER_LOADING;
}

static void signal_process(const struct fork_server *server, int number)
{
    if (waitpid(server->pid, NULL, WNOHANG) == 0) /* once reaped, its pid may be another's */
        kill(server->pid, number);
}

static void on_second(void *context)
{
    struct fork_server *server = context;
    bool loading = server->state == FORK_SERVER_LOADING;
    if (!owes_a_word(server)) {
        server->silent_seconds = 0;
    } else if (++server->silent_seconds < (loading ? LOAD_SECONDS : ANSWER_SECONDS)) {
        timer_start(server->clock, 1000);
    } else {
        snprintf(server->report.problem, sizeof server->report.problem, "%s within %u seconds",
                 loading ? "it did not load" : "its fork server did not answer",
                 server->silent_seconds);
        signal_process(server, SIGKILL);
        lose(fork_server_hold(server));
        fork_server_release(server);
    }
}

static void expect_word(struct fork_server *server)
{
    if (!timer_running(server->clock))
        timer_start(server->clock, 1000);
}

static struct fork_server *start(const char *role, const char *root, size_t job_memory,
                                 loop_callback *changed, void *context)
{
    static uint64_t serial;
    struct fork_server *server = NEW(struct fork_server);
    *server = (struct fork_server){.holders = 1,
                                   .serial = ++serial,
                                   .runs_in = strcmp(role, "driver") == 0 ? ON_GPU : IN_SANDBOX,
                                   .socket = -1,
                                   .changed = changed,
                                   .context = context};
    list_init(&server->children);

    int ends[2] = {-1, -1};
    int failure = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0
                      ? errno
                      : spawn_fork_server(&server->pid, role, root, job_memory, ends[1]);
    descriptor_close(&ends[1]);
    if (failure) {
        descriptor_close(&ends[0]);
        server->state = FORK_SERVER_BROKEN;
        snprintf(server->report.problem, sizeof server->report.problem, "cannot run %s: %s",
                 spawn_program(), strerror(failure));
        return server;
    }
    server->clock = timer_new(on_second, server);
    expect_word(server);
    server->socket = ends[0];
    server->control = watch_new(ends[0], on_control, server);
    watch_set(server->control, UV_READABLE);
    return server;
}

struct fork_server *fork_server_start(const char *root, size_t job_memory, loop_callback *changed,
                                      void *context)
{
    return start(root ? "toolkit" : "driver", root, job_memory, changed, context);
}

struct fork_server *fork_server_start_users(const int files[USER_FILE_COUNT], size_t job_memory,
                                            loop_callback *changed, void *context)
{
    struct fork_server *server = start("user", NULL, job_memory, changed, context);
    server->is_users = true;
    for (size_t i = 0; i < USER_FILE_COUNT; i++)
        descriptor_send(server->socket, &(char){0}, 1, files[i]);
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
    /* One that is loading or stopped would not see its socket close. */
    if (server->state != FORK_SERVER_BROKEN)
        signal_process(server, server->state == FORK_SERVER_LOADING ? SIGKILL : SIGCONT);
    watch_free(server->control);
    watch_free(server->changes);
    timer_free(server->clock);
    if (server->freed)
        server->freed(server->context);
    free(server);
}

int fork_server_fork(struct fork_server *server, struct child *child)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    struct control fork = {.type = CONTROL_FORK, .worker = child->number = ++server->last_child};
    /* If the server has died, the child hears of it with the others. */
    if (descriptor_send(server->socket, &fork, sizeof fork, ends[1]) || errno == EPIPE ||
        errno == ECONNRESET) {
        child->state = CHILD_ORDERED;
        list_append(&server->children, &child->link);
        expect_word(server);
    } else {
        descriptor_close(&ends[0]);
    }
    close(ends[1]);
    return ends[0];
}

void fork_server_kill(struct fork_server *server, struct child *child)
{
    child->state = CHILD_KILLED;
    expect_word(server);
    struct control order = {.type = CONTROL_KILL, .worker = child->number};
    /* A server that takes no orders is of no use. It ends, with its workers, when its socket does.
     */
    if (!descriptor_send(server->socket, &order, sizeof order, -1))
        shutdown(server->socket, SHUT_RDWR);
}
