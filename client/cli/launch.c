#include "client/cli/launch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/base/filesystem.h"
#include "client/cli/print.h"

#define START_MS 30000
#define POLL_MS 3
#define LOG_LIMIT (1 << 20)
#define LOG_TAIL 2048
#define BLANKS " \t\n"

struct launch {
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
    if (!base || base[0] != '/' || filesystem_is_remote(AT_FDCWD, base))
        return false;
    snprintf(path, PATH_MAX, "%s/%s", base, name);
    mkdir(path, 0700);
    return folder_is_usable(path);
}

bool launch_cache_folder(char cache[PATH_MAX])
{
    static const char *const shared[] = {"/var/tmp", "/tmp"};
    char base[PATH_MAX];
    const char *chosen = getenv("XDG_CACHE_HOME");
    if (chosen && chosen[0] == '/')
        mkdir(chosen, 0700);
    else
        chosen = descend(getenv("HOME"), ".cache", base) ? base : NULL;
    if (descend(chosen, "cupj", cache) && folder_is_ours(cache))
        return true;

    for (size_t i = 0; i < COUNT(shared); i++) {
        snprintf(base, sizeof base, "%s/cupj-%u", shared[i], geteuid());
        if (folder_is_usable(shared[i]) && make_own_folder(base) && descend(base, "cache", cache))
            return true;
    }
    return false;
}

/* A named socket may lie in a folder where others can plant files. */
static int open_beside(const char *socket, const char *suffix)
{
    char *path = formatted("%s%s", socket, suffix);
    struct stat status;
    int fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC, 0600);
    if (fd < 0) {
        complain("cannot open %s: %m", path);
    } else if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid()) {
        complain("%s is not a file of your own", path);
        close(fd);
        fd = -1;
    }
    free(path);
    return fd;
}

static bool open_log(struct launch *launch)
{
    launch->log = open_beside(launch->socket, ".log");
    if (launch->log < 0)
        return false;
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

/* A pipe left open in the daemon would keep the caller's shell or mpirun waiting. */
static void close_other_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && fd != dirfd(folder))
            close(fd);
    }
    closedir(folder);
}

/* The daemon outlives this caller and serves others, so it keeps nothing that is the caller's. */
static bool detach(int log)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("LD_PRELOAD");

    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    bool detached = setsid() >= 0 && chdir("/") == 0 && dup2(null, STDIN_FILENO) >= 0 &&
                    dup2(null, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0;
    close_other_descriptors();
    return detached;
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
    execv(launch->program, words);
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
    pid_t daemon = detach(launch->log) ? fork() : -1;
    if (daemon == 0)
        become_daemon(launch);
    if (daemon < 0)
        complain("cannot start cupjd: %m");
    else
        waitpid(daemon, NULL, 0);
    _exit(EXIT_SERVICE);
}

static bool answers(cupj_client *client)
{
    return cupj_call(client, "ping", NULL, NULL, 0, START_MS, NULL) != CUPJ_NO_DAEMON;
}

static bool start(struct launch *launch, cupj_client *client)
{
    pid_t middle = spawn(launch);
    if (middle < 0)
        return complain("cannot start cupjd: %m");
    bool up = false, exited = false;
    for (int64_t deadline = clock_ms() + START_MS; !up && !exited && clock_ms() < deadline;) {
        clock_sleep(POLL_MS);
        exited = waitpid(middle, NULL, WNOHANG) != 0;
        up = answers(client);
    }
    if (!exited) {
        kill(middle, SIGKILL);
        waitpid(middle, NULL, 0);
    }
    if (up)
        return true;
    complain("cupjd %s; its log is %s.log", exited ? "exited at once" : "does not answer",
             launch->socket);
    show_log(launch);
    return false;
}

static bool start_alone(struct launch *launch, cupj_client *client)
{
    if (!find_program(launch->program) || !open_log(launch))
        return false;
    if (!launch_cache_folder(launch->cache))
        launch->cache[0] = '\0';
    bool started = start(launch, client);
    close(launch->log);
    return started;
}

bool launch_daemon(cupj_client *client, const char *named)
{
    struct launch launch = {0};
    int lock = prepare_socket(named, launch.socket) ? open_beside(launch.socket, ".start") : -1;
    if (lock < 0)
        return false;
    /* Of many ranks, the first starts the daemon and the rest find it. Where there are no locks,
     * the daemon still refuses a second on its socket. */
    flock(lock, LOCK_EX);
    bool up = answers(client) || start_alone(&launch, client);
    close(lock);
    return up;
}
