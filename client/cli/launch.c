#include "client/cli/launch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/base/files.h"
#include "client/cli/print.h"
#include "proto/protocol.h"
#include "util/descriptors.h"

/* The files beside a private daemon's socket: SOCKET.log, the daemon's SOCKET.lock, and
 * SOCKET.start, which is locked by the process that is starting the daemon. */

/* Opens a file of this user's own to append to, and makes it if need be. -1 on failure. A named
 * socket may lie in a folder where others can plant files. */
static int socket_file_open(const char *socket, const char *suffix, struct error *error)
{
    char *path = formatted("%s%s", socket, suffix);
    struct stat status;
    int fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC, 0600);
    if (fd < 0) {
        error_set(error, CODE_UNAVAILABLE, "cannot open %s: %m", path);
    } else if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid()) {
        error_set(error, CODE_UNAVAILABLE, "%s is not a file of your own", path);
        close(fd);
        fd = -1;
    }
    free(path);
    return fd;
}

static bool leads_to(const char *path, int fd)
{
    struct stat named, opened;
    return lstat(path, &named) == 0 && fstat(fd, &opened) == 0 && named.st_dev == opened.st_dev &&
           named.st_ino == opened.st_ino;
}

/* Opens and locks it, without waiting. Fails with CODE_BUSY if another process has the lock. Where
 * there are no locks, it only opens. */
static int socket_file_lock(const char *socket, const char *suffix, struct error *error)
{
    int fd = socket_file_open(socket, suffix, error);
    if (fd < 0)
        return -1;
    /* The last holder may have removed the file since it was opened, and its lock is then void. */
    char *path = formatted("%s%s", socket, suffix);
    if ((flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) || !leads_to(path, fd)) {
        error_set(error, CODE_BUSY, "another process holds the lock on %s", path);
        close(fd);
        fd = -1;
    }
    free(path);
    return fd;
}

static void remove_file(const char *socket, const char *suffix)
{
    char *path = formatted("%s%s", socket, suffix);
    unlink(path);
    free(path);
}

/* Removes the file and closes `lock`. Does nothing if that is -1. */
static void socket_file_unlock(const char *socket, const char *suffix, int lock)
{
    if (lock < 0)
        return;
    remove_file(socket, suffix);
    close(lock);
}

/* True only if that is certain. A service manager listens without the lock. */
static bool nobody_listens(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct stat status;
    if (lstat(path, &status) != 0)
        return errno == ENOENT;
    if (!S_ISSOCK(status.st_mode) || strlen(path) >= sizeof address.sun_path)
        return false;
    memcpy(address.sun_path, path, strlen(path));
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool refused =
        connect(fd, (struct sockaddr *)&address, sizeof address) != 0 && errno == ECONNREFUSED;
    close(fd);
    return refused;
}

/* The locks keep a daemon from starting there meanwhile. */
static void remove_if_dead(const char *socket)
{
    struct error ignored;
    int starter = socket_file_lock(socket, ".start", &ignored);
    int daemon = starter < 0 ? -1 : socket_file_lock(socket, ".lock", &ignored);
    if (daemon >= 0 && nobody_listens(socket)) {
        remove_file(socket, "");
        remove_file(socket, ".log");
    }
    socket_file_unlock(socket, ".lock", daemon);
    socket_file_unlock(socket, ".start", starter);
}

static int is_file_of_a_job(const struct dirent *entry)
{
    return fnmatch("cupj-*.sock?(.lock|.log|.start)", entry->d_name, FNM_EXTMATCH) == 0;
}

/* Removes what dead daemons of other Slurm jobs have left in the folder of this private socket. */
static void socket_files_sweep(const char *own_socket)
{
    char *folder = formatted("%.*s", (int)(strrchr(own_socket, '/') + 1 - own_socket), own_socket);
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_file_of_a_job, NULL);
    for (int i = 0; i < count; i++) {
        char *socket = formatted("%s%s", folder, entries[i]->d_name);
        char *suffix = strrchr(socket, '.');
        if (strcmp(suffix, ".sock") != 0)
            *suffix = '\0';
        if (strcmp(socket, own_socket) != 0)
            remove_if_dead(socket);
        free(socket);
        free(entries[i]);
    }
    free((void *)entries);
    free(folder);
}

/* A private daemon outlives the process that starts it, and serves others. So it keeps nothing that
 * was meant for that process alone, such as a rank's binding to one core. */

#define MOST_CORES 8192
#define USUAL_TIMER_SLACK_NS 50000UL
#define IO_PRIORITY_OF_PROCESS 1 /* IOPRIO_WHO_PROCESS, which older kernel headers lack */

/* Each is the start of a "NAME=value". */
static const char *const passed_variables[] = {
    /* clang-format off */
    "CUDA_HOME=", "CUDA_PATH=", "CONDA_PREFIX=", "VIRTUAL_ENV=",            /* the toolkit */
    "LD_LIBRARY_PATH=", "CUDA_MPS_", "TZ=",                                 /* the workers */
    "SSL_CERT_FILE=", "SSL_CERT_DIR=", "OPENSSL_CONF=", "OPENSSL_MODULES=", /* the fleet cache */
    "ASAN_OPTIONS=", "LSAN_OPTIONS=", "TSAN_OPTIONS=", "UBSAN_OPTIONS=",
    "SLURM_JOB_ID=",
    /* clang-format on */
};

static const struct limit {
    int resource;
    rlim_t wanted;
    const char *name; /* NULL if it is usual to get less */
    const char *unit;
} limits[] = {
    {RLIMIT_FSIZE, RLIM_INFINITY, "file size (ulimit -f)", "bytes"}, /* first, for the log's sake */
    {RLIMIT_CPU, RLIM_INFINITY, "CPU time (ulimit -t)", "seconds"},
    {RLIMIT_AS, RLIM_INFINITY, "virtual memory (ulimit -v)", "bytes"},
    {RLIMIT_DATA, RLIM_INFINITY, "data size (ulimit -d)", "bytes"},
    /* Linux's default. It is also each thread's size, and with no limit glibc gives those 2 MiB. */
    {RLIMIT_STACK, 8 * MIB, "stack size (ulimit -s)", "bytes"},
    {RLIMIT_NOFILE, 1024, "open files (ulimit -n)", "files"}, /* the daemon raises it further */
    {RLIMIT_NPROC, RLIM_INFINITY, NULL, NULL},
    {RLIMIT_MEMLOCK, RLIM_INFINITY, NULL, NULL},
    {RLIMIT_SIGPENDING, RLIM_INFINITY, NULL, NULL},
    {RLIMIT_NICE, 20, NULL, NULL}, /* allows a nice value of 0 */
    {RLIMIT_CORE, 0, NULL, NULL},
};

static void reset_limit(const struct limit *limit)
{
    struct rlimit old;
    if (getrlimit(limit->resource, &old) != 0)
        return;
    rlim_t hard = old.rlim_max > limit->wanted ? old.rlim_max : limit->wanted;
    if (setrlimit(limit->resource, &(struct rlimit){limit->wanted, hard}) == 0)
        return;
    setrlimit(limit->resource, &(struct rlimit){old.rlim_max, old.rlim_max});
    if (limit->name)
        complain("cupjd keeps its starter's hard limit on %s: %llu %s", limit->name,
                 (unsigned long long)old.rlim_max, limit->unit);
}

static void reset_scheduling(void)
{
    /* The kernel cuts this down to the cpuset, which is what a batch system gives the job. */
    cpu_set_t all[MOST_CORES / CPU_SETSIZE];
    memset(all, 0xFF, sizeof all);
    if (sched_setaffinity(0, sizeof all, all) != 0)
        complain("cupjd keeps its starter's CPU affinity: %m");
    if (setpriority(PRIO_PROCESS, 0, 0) != 0)
        complain("cupjd keeps its starter's nice value of %d", getpriority(PRIO_PROCESS, 0));
    if (sched_getscheduler(0) != SCHED_OTHER &&
        sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0}) != 0)
        complain("cupjd keeps its starter's scheduling policy: %m");
    /* These fail only where the starter could not have changed them either. */
    syscall(SYS_ioprio_set, IO_PRIORITY_OF_PROCESS, 0, 0);
    prctl(PR_SET_TIMERSLACK, USUAL_TIMER_SLACK_NS, 0UL, 0UL, 0UL);
}

static void reset_memory(void)
{
    syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0UL);
    prctl(PR_SET_THP_DISABLE, 0UL, 0UL, 0UL, 0UL);
    personality(PER_LINUX); /* a debugger turns off address randomisation */
    int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    if (write(fd, "0", 1) < 0)
        complain("cupjd keeps its starter's oom_score_adj: %m");
    close(fd);
}

static void reset_signals(void)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
}

/* Resets what this process's children would inherit, but for the environment, and makes `log` its
 * standard error. What cannot be reset is said there. False, with errno set, if it cannot leave the
 * caller's session and streams. Alarms and other timers need nothing, as fork() has cleared them.
 */
static bool detach_process(int log)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (setsid() < 0 || chdir("/") != 0 || dup2(null, STDIN_FILENO) < 0 ||
        dup2(null, STDOUT_FILENO) < 0 || dup2(log, STDERR_FILENO) < 0)
        return false;
    /* A pipe left open in the daemon would keep the caller's shell or mpirun waiting. */
    descriptors_close_above(STDERR_FILENO);
    umask(077);
    signal(SIGXFSZ, SIG_IGN); /* the log may be longer than a limit that stays */
    for (size_t i = 0; i < COUNT(limits); i++)
        reset_limit(&limits[i]);
    reset_scheduling();
    reset_memory();
    reset_signals();
    return true;
}

/* The variables that the daemon and its workers read, ended by NULL. The caller frees the list, but
 * not its strings. */
static char **detach_environment(void)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char **kept = needed(calloc(count + 1, sizeof *kept)), **next = kept;
    for (char **variable = environ; *variable; variable++)
        for (size_t i = 0; i < COUNT(passed_variables); i++)
            if (text_starts_with(*variable, passed_variables[i]))
                *next++ = *variable;
    return kept;
}

/* Starting the daemon. */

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
