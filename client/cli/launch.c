#include "client/cli/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/base/filesystem.h"
#include "client/cli/detach.h"
#include "client/cli/print.h"
#include "client/cli/socket_files.h"

#define LOCK_MS 5000
#define LOCK_POLL_MS 10
#define POLL_MS 3
#define FORK_MS 500
#define LOG_LIMIT (1 << 20)
#define LOG_TAIL 2048
#define BLANKS " \t\n"

struct launch {
    cupj_client *client;
    int64_t deadline;
    char socket[PATH_MAX];
    char program[PATH_MAX];
    char cache[PATH_MAX];
    int log;
    off_t log_start; /* where this daemon's lines begin */
};

static bool make_own_folder(const char *path)
{
    return (mkdir(path, 0700) == 0 || errno == EEXIST) && folder_is_ours(path) &&
           chmod(path, 0700) == 0;
}

/* The daemon runs in /, so the path must be absolute. A named socket's folder is the user's affair.
 */
static bool prepare_socket(const char *named, char socket[PATH_MAX])
{
    char folder[PATH_MAX];
    if (!named)
        cupj_private_socket(socket, PATH_MAX);
    else if (named[0] != '/' && getcwd(folder, sizeof folder))
        snprintf(socket, PATH_MAX, "%s/%s", folder, named);
    else
        snprintf(socket, PATH_MAX, "%s", named);

    const char *parent = dirname(memcpy(folder, socket, PATH_MAX));
    if (named)
        return mkdir(parent, 0700) == 0 || errno == EEXIST ||
               complain("cannot make %s: %m", parent);
    return make_own_folder(parent) ||
           complain("cannot make %s a folder of your own; set $XDG_RUNTIME_DIR to one", parent);
}

bool launch_path(const char *relative, char path[PATH_MAX])
{
    char self[PATH_MAX], joined[2 * PATH_MAX];
    snprintf(joined, sizeof joined, "%s/%s",
             realpath("/proc/self/exe", self) ? dirname(self) : "/proc/self/exe", relative);
    if (realpath(joined, path))
        return true;
    snprintf(path, PATH_MAX, "%s", joined);
    return false;
}

static bool find_program(char program[PATH_MAX])
{
    return (launch_path("cupjd", program) && access(program, X_OK) == 0) ||
           complain("cannot run %s: %m", program);
}

/* Makes `base`/`name` if that would be on this node, and tells whether it can be used. */
static bool descend(const char *base, const char *name, char path[PATH_MAX])
{
    if (!base || base[0] != '/' || filesystem_of(AT_FDCWD, base).is_remote)
        return false;
    snprintf(path, PATH_MAX, "%s/%s", base, name);
    mkdir(path, 0700);
    return folder_is_usable(path);
}

static void explain_move(const char *variable, struct error *moved)
{
    const char *folder = getenv(variable);
    if (!folder || folder[0] != '/')
        error_set(moved, CODE_UNAVAILABLE, "$%s is not set", variable);
    else if (access(folder, F_OK) == 0 && filesystem_of(AT_FDCWD, folder).is_remote)
        error_set(moved, CODE_UNAVAILABLE, "$%s (%s) is on a network file system", variable,
                  folder);
    else
        error_set(moved, CODE_DENIED, "$%s (%s) has no place that this user can write a cache to",
                  variable, folder);
}

bool launch_cache_folder(char cache[PATH_MAX], struct error *moved)
{
    static const char *const shared[] = {"/var/tmp", "/tmp"};
    char base[PATH_MAX];
    const char *chosen = getenv("XDG_CACHE_HOME");
    bool is_named = chosen && chosen[0] == '/';
    if (is_named)
        mkdir(chosen, 0700);
    else
        chosen = descend(getenv("HOME"), ".cache", base) ? base : NULL;
    moved->code = CODE_OK;
    if (descend(chosen, "cupj", cache) && folder_is_ours(cache))
        return true;

    explain_move(is_named ? "XDG_CACHE_HOME" : "HOME", moved);
    for (size_t i = 0; i < COUNT(shared); i++) {
        snprintf(base, sizeof base, "%s/cupj-%u", shared[i], geteuid());
        if (folder_is_usable(shared[i]) && make_own_folder(base) && descend(base, "cache", cache))
            return true;
    }
    return false;
}

static bool open_log(struct launch *launch)
{
    struct error error;
    launch->log = socket_file_open(launch->socket, ".log", &error);
    if (launch->log < 0)
        return complain("%s", error.message);
    launch->log_start = lseek(launch->log, 0, SEEK_END);
    if (launch->log_start > LOG_LIMIT && ftruncate(launch->log, 0) == 0)
        launch->log_start = 0;
    return true;
}

static void show_log(const struct launch *launch)
{
    char tail[LOG_TAIL];
    off_t start = lseek(launch->log, 0, SEEK_END) - LOG_TAIL;
    ssize_t size = pread(launch->log, tail, sizeof tail,
                         start > launch->log_start ? start : launch->log_start);
    if (size > 0)
        print(stderr, "%.*s", (int)size, tail);
}

static _Noreturn void become_daemon(struct launch *launch)
{
    const char *extra = getenv("CUPJD_FLAGS");
    char *flags = needed(strdup(extra ? extra : ""));
    char *fixed[] = {launch->program, "--socket",    launch->socket,
                     "--private",     "--cache-dir", launch->cache};
    size_t count = COUNT(fixed) - (launch->cache[0] ? 0 : 2);
    char **words = needed(calloc(count + strlen(flags) + 1, sizeof *words));
    memcpy(words, fixed, count * sizeof *words);
    for (char *word, *rest = flags; (word = strtok_r(rest, BLANKS, &rest));)
        words[count++] = word;
    execve(launch->program, words, detach_environment());
    complain("cannot run %s: %m", launch->program);
    _exit(EXIT_SERVICE);
}

/* Returns the middle process of a double fork. It lives as long as the daemon does, which tells
 * the caller of an early death, and killing it hands the daemon to init. */
static pid_t spawn(struct launch *launch)
{
    fflush(NULL);
    pid_t middle = fork();
    if (middle != 0)
        return middle;
    pid_t daemon = detach_process(launch->log) ? fork() : -1;
    if (daemon == 0)
        become_daemon(launch);
    if (daemon < 0)
        complain("cannot start cupjd: %m");
    else
        waitpid(daemon, NULL, 0);
    _exit(EXIT_SERVICE);
}

/* LAUNCH_FAILED if nothing listens. */
static enum launch_state ping(const struct launch *launch)
{
    int64_t left_ms = launch->deadline - clock_ms();
    cupj_status status =
        cupj_call(launch->client, "ping", NULL, NULL, 0, left_ms > 0 ? (int)left_ms : 0, NULL);
    if (status == CUPJ_NO_DAEMON)
        return LAUNCH_FAILED;
    return status == CUPJ_TIMEOUT ? LAUNCH_LATE : LAUNCH_DONE;
}

static enum launch_state await_daemon(const struct launch *launch, pid_t middle)
{
    enum launch_state state = LAUNCH_FAILED;
    bool exited = false;
    /* However late it is, the middle process needs time to fork before it is killed. */
    int64_t earliest = clock_ms() + FORK_MS;
    int64_t deadline = launch->deadline > earliest ? launch->deadline : earliest;
    while (state == LAUNCH_FAILED && !exited && clock_ms() < deadline) {
        clock_sleep(POLL_MS);
        state = ping(launch);
        exited = waitpid(middle, NULL, WNOHANG) != 0;
    }
    if (!exited) {
        kill(middle, SIGKILL);
        waitpid(middle, NULL, 0);
        return state == LAUNCH_DONE ? LAUNCH_DONE : LAUNCH_LATE;
    }
    /* It may have given way to a daemon that another process started. */
    if (state == LAUNCH_DONE || ping(launch) == LAUNCH_DONE)
        return LAUNCH_DONE;
    complain("cupjd exited at once; its log is %s.log", launch->socket);
    show_log(launch);
    return LAUNCH_FAILED;
}

static enum launch_state start(struct launch *launch)
{
    if (!find_program(launch->program) || !open_log(launch))
        return LAUNCH_FAILED;
    struct error moved;
    if (!launch_cache_folder(launch->cache, &moved))
        launch->cache[0] = '\0';
    if (moved.code == CODE_DENIED)
        complain("%s; the cache is in %s", moved.message,
                 launch->cache[0] ? launch->cache : "memory alone");
    pid_t middle = spawn(launch);
    if (middle < 0)
        complain("cannot start cupjd: %m");
    enum launch_state state = middle < 0 ? LAUNCH_FAILED : await_daemon(launch, middle);
    close(launch->log);
    return state;
}

/* Of many ranks, the one that gets the lock starts the daemon, and the rest find it. If the holder
 * is stuck, they go on without the lock: the daemon still refuses a second on its socket. */
enum launch_state launch_daemon(cupj_client *client, const char *named, int timeout_ms)
{
    int64_t began = clock_ms();
    struct launch launch = {.client = client, .deadline = began + timeout_ms};
    if (!prepare_socket(named, launch.socket))
        return LAUNCH_FAILED;

    int patience_ms = timeout_ms * 3 / 4 < LOCK_MS ? timeout_ms * 3 / 4 : LOCK_MS;
    struct error error;
    enum launch_state state;
    int lock;
    for (;; clock_sleep(LOCK_POLL_MS)) {
        lock = socket_file_lock(launch.socket, ".start", &error);
        if (lock < 0 && error.code != CODE_BUSY) {
            complain("%s", error.message);
            return LAUNCH_FAILED;
        }
        state = ping(&launch);
        if (state != LAUNCH_FAILED || lock >= 0 || clock_ms() - began >= patience_ms)
            break;
    }
    if (state == LAUNCH_FAILED) {
        if (lock < 0)
            complain("%s; starting a daemon all the same", error.message);
        if (!named)
            socket_files_sweep(launch.socket);
        state = start(&launch);
    }
    socket_file_unlock(launch.socket, ".start", lock);
    return state;
}
