#include "tests/soak/daemon.h"

#include <cupj.h>
#include <errno.h>
#include <ftw.h>
#include <glob.h>
#include <libgen.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[] = "/tmp/cupj-soak-XXXXXX";
static pid_t pid;

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    flockfile(stderr); /* for good: one thread's failure is enough */
    fputs("cupj-soak: ", stderr);
    vfprintf(stderr, format, arguments);
    fprintf(stderr, "\nThe daemon's log is %s/log\n", folder);
    va_end(arguments);
    _exit(EXIT_FAILURE);
}

static struct buffer path_of(const char *program)
{
    struct buffer path = {0};
    char *self = realpath("/proc/self/exe", NULL);
    buffer_printf(&path, "%s/../bin/%s", dirname(self), program);
    free(self);
    return path;
}

void daemon_run_client(const char *const *words)
{
    struct buffer program = path_of(*words);
    pid_t client;
    int status;
    if (posix_spawn(&client, buffer_text(&program), NULL, NULL, (char **)words, environ) != 0 ||
        waitpid(client, &status, 0) != client || status != 0)
        fail("%s failed", buffer_text(&program));
    buffer_free(&program);
}

static _Noreturn void become_daemon(void)
{
    struct buffer program = path_of("cupjd");
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    setenv("CUDA_VISIBLE_DEVICES", "", true);
    if (freopen("log", "w", stderr))
        execl(buffer_text(&program), "cupjd", "--socket", DAEMON_SOCKET, "--workers", "2",
              "--memory-size", "2M", "--cache-dir", "cache", "--cache-size", "2M", NULL);
    fail("cannot run %s: %s", buffer_text(&program), strerror(errno));
}

static bool is_ready(void)
{
    cupj_client *client = cupj_client_new(DAEMON_SOCKET);
    cupj_result *result;
    cupj_status status = cupj_call(client, "ping", "wait", NULL, 0, -1, &result);
    cupj_result_free(result);
    cupj_client_free(client);
    return status == CUPJ_OK;
}

void daemon_start(void)
{
    if (!mkdtemp(folder) || chdir(folder) != 0)
        fail("cannot make a folder: %s", strerror(errno));
    pid = fork();
    if (pid == 0)
        become_daemon();
    while (!is_ready()) {
        if (pid < 0 || waitpid(pid, NULL, WNOHANG) != 0)
            fail("the daemon did not start");
        usleep(10000);
    }
}

static long resident_kib(void)
{
    char path[64], line[256];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    FILE *status = fopen(path, "re");
    while (status && fgets(line, sizeof line, status)) {
        if (text_starts_with(line, "VmRSS:")) {
            fclose(status);
            return strtol(line + strlen("VmRSS:"), NULL, 10);
        }
    }
    fail("the daemon has gone");
}

static long descriptors(void)
{
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/fd/*", pid);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0)
        fail("cannot list %s", pattern);
    long count = (long)found.gl_pathc;
    globfree(&found);
    return count;
}

struct usage daemon_usage(void)
{
    return (struct usage){resident_kib(), descriptors()};
}

static int remove_path(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void daemon_stop(void)
{
    int status;
    if (kill(pid, SIGTERM) != 0 || waitpid(pid, &status, 0) != pid || status != 0)
        fail("the daemon did not exit cleanly");
    nftw(folder, remove_path, 8, FTW_DEPTH | FTW_PHYS);
}
