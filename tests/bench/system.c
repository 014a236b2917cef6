#include "tests/bench/system.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static char *scratch;

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("cupj-bench: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(EXIT_FAILURE); /* other threads may be inside NVRTC, which exit() would tear down */
}

void require(bool holds, const char *what)
{
    if (!holds)
        fail("%s: %s", what, strerror(errno));
}

char *format_text(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    require(vasprintf(&text, format, arguments) >= 0, "vasprintf");
    va_end(arguments);
    return text;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

/* Takes the signals that are blocked, until `child` ends or one of them asks to end it. */
static int supervise(pid_t child, const sigset_t *signals)
{
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        int number = sigwaitinfo(signals, NULL);
        if (number > 0 && number != SIGCHLD)
            kill(child, SIGKILL);
    }
    while (wait(NULL) > 0)
        continue;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* NVRTC takes SIGINT and SIGTERM for itself, so only another process can promise to clean up. */
void scratch_enter(void)
{
    const char *parent = getenv("TMPDIR");
    scratch = format_text("%s/cupj-bench.XXXXXX", parent && parent[0] == '/' ? parent : "/tmp");
    require(mkdtemp(scratch), scratch);
    require(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0, "prctl");

    sigset_t signals, before;
    sigemptyset(&signals);
    for (const int *number = (const int[]){SIGCHLD, SIGHUP, SIGINT, SIGTERM, 0}; *number; number++)
        sigaddset(&signals, *number);
    sigprocmask(SIG_BLOCK, &signals, &before);

    pid_t child = process_fork();
    if (child) {
        int status = supervise(child, &signals);
        require(nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0, scratch);
        _exit(status);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    require(chdir(scratch) == 0, scratch);
}

char *scratch_path(const char *name)
{
    return format_text("%s/%s", scratch, name);
}

char *sibling_path(const char *name)
{
    char *self = realpath("/proc/self/exe", NULL);
    if (!self)
        fail("cannot tell where this program is");
    char *path = format_text("%.*s%s", (int)(basename(self) - self), self, name);
    free(self);
    return path;
}

pid_t process_fork(void)
{
    fflush(NULL);
    pid_t pid = fork();
    require(pid >= 0, "fork");
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pid;
}

void process_stop(pid_t pid)
{
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
}

void process_run(const char *const *arguments)
{
    posix_spawn_file_actions_t quiet;
    posix_spawn_file_actions_init(&quiet);
    posix_spawn_file_actions_addopen(&quiet, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&quiet, STDOUT_FILENO, STDERR_FILENO);
    pid_t pid;
    errno = posix_spawnp(&pid, arguments[0], &quiet, NULL, (char *const *)arguments, environ);
    require(errno == 0, arguments[0]);
    posix_spawn_file_actions_destroy(&quiet);

    int status;
    require(waitpid(pid, &status, 0) == pid, "waitpid");
    if (status != 0)
        fail("%s failed with wait status %#x", arguments[0], (unsigned)status);
}

char *file_field(const char *path, const char *key)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    char line[256], *value = NULL;
    while (!value && fgets(line, sizeof line, file)) {
        if (!text_starts_with(line, key))
            continue;
        const char *text = line + strlen(key);
        text += strspn(text, ": \t");
        value = format_text("%.*s", (int)strcspn(text, "\n"), text);
    }
    fclose(file);
    return value;
}

bool read_fully(int fd, void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = read(fd, (char *)data + done, size - done);
        require(count >= 0, "read");
        if (count == 0)
            return false;
        done += count;
    }
    return true;
}

void write_fully(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, (const char *)data + done, size - done);
        require(count >= 0, "write");
        done += count;
    }
}

double time_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void time_sleep(double seconds)
{
    long nanoseconds = (long)(seconds * 1e9);
    nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
}

static int compare_values(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double quantile(double *values, size_t count, double share)
{
    qsort(values, count, sizeof *values, compare_values);
    double place = share * (double)(count - 1);
    size_t below = (size_t)place, above = below + 1 < count ? below + 1 : below;
    return values[below] + (place - (double)below) * (values[above] - values[below]);
}

double time_quantile(action *act, void *context, size_t count, double share)
{
    double *times = calloc(count, sizeof *times);
    if (!times)
        fail("out of memory");
    for (size_t i = 0; i < count; i++) {
        double start = time_now();
        act(context);
        times[i] = time_now() - start;
    }
    double time = quantile(times, count, share);
    free(times);
    return time;
}

double time_median(action *act, void *context, size_t count)
{
    return time_quantile(act, context, count, 0.5);
}

struct runner {
    pthread_t thread;
    pthread_barrier_t *gate;
    action *act;
    void *context;
    size_t calls;
    double start;
};

static void *runner_main(void *argument)
{
    struct runner *runner = argument;
    pthread_barrier_wait(runner->gate);
    runner->start = time_now();
    for (size_t i = 0; i < runner->calls; i++)
        runner->act(runner->context);
    return NULL;
}

double time_rate(action *act, void *contexts, size_t stride, size_t threads, size_t each)
{
    struct runner runners[MOST_THREADS];
    pthread_barrier_t gate;
    pthread_barrier_init(&gate, NULL, threads);
    for (size_t i = 0; i < threads; i++) {
        runners[i] = (struct runner){
            .gate = &gate, .act = act, .context = (char *)contexts + i * stride, .calls = each};
        errno = pthread_create(&runners[i].thread, NULL, runner_main, &runners[i]);
        require(errno == 0, "pthread_create");
    }
    double start = 0;
    for (size_t i = 0; i < threads; i++) {
        pthread_join(runners[i].thread, NULL);
        if (i == 0 || runners[i].start < start)
            start = runners[i].start;
    }
    pthread_barrier_destroy(&gate);
    return (double)(threads * each) / (time_now() - start);
}
