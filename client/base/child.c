#include "client/base/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/base/clock.h"

enum {
    POLL_MS = 2,
    DEATH_MS = 1000, /* even SIGKILL waits for a disk that has stalled */
    MOST_OUTPUT = 1 << 16
};

/* Returns an errno. */
static int spawn(pid_t *pid, const char *const *command, int output)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    int failure = posix_spawn(pid, command[0], &actions, NULL, (char *const *)command, environ);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

/* waitpid() fails if the user's program has reaped the child, which has then ended too. */
static bool ends_within(pid_t pid, int timeout_ms)
{
    for (int64_t deadline = clock_ms() + timeout_ms; waitpid(pid, NULL, WNOHANG) == 0;) {
        if (clock_ms() >= deadline)
            return false;
        clock_sleep(POLL_MS);
    }
    return true;
}

/* The pipe holds all that cupj-client prints, so it is read last. Its end is not waited for, since
 * a process that another thread forks would keep it open. */
bool child_run(const char *const *command, int timeout_ms, struct buffer *output)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return false;
    pid_t pid;
    int failure = spawn(&pid, command, ends[1]);
    close(ends[1]);
    if (!failure && !ends_within(pid, timeout_ms)) {
        kill(pid, SIGKILL);
        ends_within(pid, DEATH_MS);
        failure = ETIMEDOUT;
    }
    buffer_read(output, ends[0], MOST_OUTPUT);
    close(ends[0]);
    errno = failure;
    return !failure;
}
