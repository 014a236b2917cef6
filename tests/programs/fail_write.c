/* usage: fail_write FOLDER NUMBER COMMAND...
 * Runs COMMAND, and fails one write as a full disk would: the NUMBERth that it or a descendant
 * makes to a file in FOLDER. The kernel does that, so no preload can miss it. Writes their count to
 * FOLDER/writes, and exits as COMMAND did. */
#include <err.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <threads.h>
#include <unistd.h>

static const int writes[] = {SYS_write, SYS_pwrite64, SYS_writev, SYS_pwritev};

static struct {
    char **command;
    int listener;
    pid_t child;
} launch;

/* A filter binds only the thread that loads it, and that thread's children. */
static int start_filtered(void *unused)
{
    (void)unused;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    for (size_t i = 0; i < sizeof writes / sizeof *writes; i++)
        seccomp_rule_add(filter, SCMP_ACT_NOTIFY, writes[i], 0);
    if (seccomp_load(filter) != 0)
        return 1;
    launch.listener = seccomp_notify_fd(filter);
    seccomp_release(filter);
    if ((launch.child = fork()) == 0) {
        execvp(*launch.command, launch.command);
        _exit(127);
    }
    return launch.child < 0;
}

static bool is_in(const char *folder, const struct seccomp_notif *call)
{
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/%u/fd/%d", call->pid, (int)call->data.args[0]);
    return readlink(link, path, sizeof path - 1) > 0 && strncmp(path, folder, strlen(folder)) == 0;
}

/* Returns the count of writes once the child has ended. */
static long supervise(const char *folder, long doomed)
{
    struct pollfd events[] = {{launch.listener, POLLIN, 0},
                              {(int)syscall(SYS_pidfd_open, launch.child, 0), POLLIN, 0}};
    long count = 0;
    while (poll(events, 2, -1) > 0 && !events[1].revents) {
        struct seccomp_notif call = {0};
        if (seccomp_notify_receive(launch.listener, &call) != 0)
            continue;
        bool fails = is_in(folder, &call) && ++count == doomed;
        struct seccomp_notif_resp answer = {.id = call.id,
                                            .error = fails ? -ENOSPC : 0,
                                            .flags = fails ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        seccomp_notify_respond(launch.listener, &answer);
    }
    return count;
}

int main(int count, char **words)
{
    if (count < 4)
        errx(125, "usage: fail_write FOLDER NUMBER COMMAND...");
    launch.command = words + 3;
    thrd_t thread;
    int status;
    if (thrd_create(&thread, start_filtered, NULL) != thrd_success ||
        thrd_join(thread, &status) != thrd_success || status != 0)
        errx(125, "cannot start %s under a filter", words[3]);
    long total = supervise(words[1], strtol(words[2], NULL, 10));
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/writes", words[1]);
    FILE *file = fopen(path, "we");
    if (!file || fprintf(file, "%ld\n", total) < 0 || fclose(file) != 0 || wait(&status) < 0)
        err(125, "%s", path);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
