#include "client/preload/tools/supervise.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "client/base/clock.h"

#define LOOK_EVERY_MS 250
#define MOST_LOG_BYTES (16 * MIB)

enum descriptor {
    READ_OUT,
    READ_ERR,
    SIGNALS,
    WRITE_OUT,
    WRITE_ERR,
    DESCRIPTOR_COUNT
};

struct supervisor {
    const struct command *command;
    const struct supervision *supervision;
    struct run *run;
    int fds[DESCRIPTOR_COUNT];
    pid_t child;
    sigset_t old_mask;
    struct sigaction old_child_action;
};

static void close_descriptor(struct supervisor *supervisor, enum descriptor which)
{
    if (supervisor->fds[which] >= 0)
        close(supervisor->fds[which]);
    supervisor->fds[which] = -1;
}

/* A terminal of the same size, which passes each byte on as it is. */
static bool open_terminal(int like, int ends[2])
{
    struct termios settings;
    struct winsize size;
    char name[64];
    ends[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (ends[0] < 0 || unlockpt(ends[0]) != 0 || ptsname_r(ends[0], name, sizeof name) != 0)
        return false;
    ends[1] = open(name, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    if (ends[1] < 0 || tcgetattr(ends[1], &settings) != 0 || ioctl(like, TIOCGWINSZ, &size) != 0)
        return false;
    cfmakeraw(&settings);
    return tcsetattr(ends[1], TCSANOW, &settings) == 0 && ioctl(ends[1], TIOCSWINSZ, &size) == 0;
}

/* What the program gets in place of the stream `like`. */
static bool open_stream(struct supervisor *supervisor, int like, enum descriptor from,
                        enum descriptor to)
{
    int ends[2] = {-1, -1};
    bool opened = isatty(like) ? open_terminal(like, ends) : pipe2(ends, O_CLOEXEC) == 0;
    supervisor->fds[from] = ends[0];
    supervisor->fds[to] = ends[1];
    return opened && fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0;
}

static bool open_streams(struct supervisor *supervisor)
{
    int *fds = supervisor->fds;
    if (!open_stream(supervisor, STDERR_FILENO, READ_ERR, WRITE_ERR))
        return false;
    return probe_streams_are_one()
               ? (fds[WRITE_OUT] = fcntl(fds[WRITE_ERR], F_DUPFD_CLOEXEC, 0)) >= 0
               : open_stream(supervisor, STDOUT_FILENO, READ_OUT, WRITE_OUT);
}

bool run_open(struct run *run, const struct command *command, struct error *error)
{
    struct notes *notes = run->notes = notes_create(&run->notes_fd);
    if (!notes)
        return error_set(error, CODE_UNAVAILABLE, "cannot trace it: %m");
    for (size_t i = 0; i < TOOL_FILE_COUNT; i++)
        snprintf(notes->outputs[i].path, PATH_MAX, "%s", command->files[i]);
    snprintf(notes->source, PATH_MAX, "%s", command->source);
    snprintf(notes->temporary, PATH_MAX, "%s", probe_temporary_folder());
    const char *path = secure_getenv("PATH");
    notes->path_size = path ? strlen(path) : SIZE_MAX;
    notes->path_checksum = checksum_of(bytes_of(path ? path : ""));
    notes->untraced = notes_token(command->invocation->path);
    return true;
}

static bool prepare(struct supervisor *supervisor, const sigset_t *signals)
{
    return open_streams(supervisor) &&
           (supervisor->fds[SIGNALS] = signalfd(-1, signals, SFD_CLOEXEC | SFD_NONBLOCK)) >= 0;
}

/* Shell scripts leave numbers from 10 alone. */
static int hand_down(int fd)
{
    return fcntl(fd, F_DUPFD, 10);
}

/* The loader splits its list at blanks and colons. */
static bool set_variables(const struct supervisor *supervisor)
{
    const char *tracer = supervisor->command->invocation->tracer;
    struct buffer preload = {0}, notes = {0};
    if (strpbrk(tracer, " :"))
        buffer_printf(&preload, "/proc/self/fd/%d", hand_down(open(tracer, O_RDONLY | O_CLOEXEC)));
    else
        buffer_add_text(&preload, tracer);
    buffer_add_bytes(&preload, buffer_bytes(&supervisor->command->preloads));
    buffer_printf(&notes, "%d", hand_down(supervisor->run->notes_fd));
    return setenv("LD_PRELOAD", buffer_text(&preload), true) == 0 && !preload.failed &&
           setenv(NOTES_VARIABLE, buffer_text(&notes), true) == 0;
}

static void restore_signals(const struct supervisor *supervisor)
{
    sigaction(SIGCHLD, &supervisor->old_child_action, NULL);
    sigprocmask(SIG_SETMASK, &supervisor->old_mask, NULL);
}

static _Noreturn void become_program(const struct supervisor *supervisor, pid_t parent)
{
    const struct invocation *invocation = supervisor->command->invocation;
    const struct supervision *supervision = supervisor->supervision;
    bool is_ready =
        !supervision->prepare || supervision->prepare(supervision->context, supervisor->run);
    restore_signals(supervisor);
    if (is_ready && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
        set_variables(supervisor) && dup2(supervisor->fds[WRITE_OUT], STDOUT_FILENO) >= 0 &&
        dup2(supervisor->fds[WRITE_ERR], STDERR_FILENO) >= 0)
        execv(invocation->path, invocation->words);
    supervisor->run->notes->unstarted = true;
    _Exit(EXIT_FAILURE);
}

static void pass_on_output(struct supervisor *supervisor, enum descriptor which)
{
    struct run *run = supervisor->run;
    char block[16 * KIB];
    ssize_t size = -1;
    while (supervisor->fds[which] >= 0 &&
           (size = read(supervisor->fds[which], block, sizeof block)) > 0) {
        struct bytes bytes = {block, (size_t)size};
        if (!supervisor->supervision->is_quiet)
            bytes_write(which == READ_OUT ? STDOUT_FILENO : STDERR_FILENO, bytes);
        if (run->logs[which].size < MOST_LOG_BYTES)
            buffer_add_bytes(&run->logs[which], bytes);
        else
            notes_refuse(run->notes, "it prints too much");
    }
    if (size == 0 || errno == EIO) /* which is how a terminal ends */
        close_descriptor(supervisor, which);
}

static void pass_on_signals(const struct supervisor *supervisor)
{
    struct signalfd_siginfo signal;
    while (read(supervisor->fds[SIGNALS], &signal, sizeof signal) == sizeof signal)
        if (signal.ssi_signo != SIGCHLD && kill(supervisor->child, (int)signal.ssi_signo) == 0)
            supervisor->run->was_signalled = true;
}

/* A number that changes whenever one of the compile's processes has run. */
static uint64_t activity(const struct notes *notes)
{
    uint64_t sum = notes->count + notes->process_count;
    for (size_t i = 0; i < COUNT(notes->processes) && notes->processes[i]; i++) {
        clockid_t clock;
        struct timespec used;
        if (clock_getcpuclockid(notes->processes[i], &clock) == 0 &&
            clock_gettime(clock, &used) == 0)
            sum += (uint64_t)used.tv_sec + (uint64_t)used.tv_nsec;
    }
    return sum;
}

/* A server that the program starts may keep the pipes open, so their end is not waited for. */
static void await_child(struct supervisor *supervisor)
{
    struct run *run = supervisor->run;
    int64_t looked_at = clock_ms();
    uint64_t last_activity = 0;
    for (bool ended = false; !ended;) {
        struct pollfd watches[SIGNALS + 1];
        for (size_t i = 0; i < COUNT(watches); i++)
            watches[i] = (struct pollfd){.fd = supervisor->fds[i], .events = POLLIN};
        poll(watches, COUNT(watches), LOOK_EVERY_MS);
        pass_on_signals(supervisor);
        ended = waitpid(supervisor->child, &run->status, WNOHANG) != 0;
        pass_on_output(supervisor, READ_OUT);
        pass_on_output(supervisor, READ_ERR);
        if (ended || clock_ms() - looked_at < LOOK_EVERY_MS)
            continue;
        looked_at = clock_ms();
        uint64_t now = activity(run->notes);
        if (now != last_activity || run->notes->refused)
            supervisor->supervision->progress(supervisor->supervision->context, run);
        last_activity = now;
    }
}

bool supervise(const struct command *command, const struct supervision *supervision,
               struct run *run, struct error *error)
{
    struct supervisor supervisor = {command, supervision, run, .child = -1};
    memset(supervisor.fds, -1, sizeof supervisor.fds);
    /* Job control stops the whole group, this process too. */
    sigset_t signals;
    sigfillset(&signals);
    sigdelset(&signals, SIGTSTP);
    sigdelset(&signals, SIGTTOU);
    sigprocmask(SIG_BLOCK, &signals, &supervisor.old_mask);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &supervisor.old_child_action);

    pid_t parent = getpid();
    if (prepare(&supervisor, &signals) && (supervisor.child = fork()) == 0)
        become_program(&supervisor, parent);
    if (supervisor.child > 0) {
        close_descriptor(&supervisor, WRITE_OUT);
        close_descriptor(&supervisor, WRITE_ERR);
        await_child(&supervisor);
    } else {
        error_set(error, CODE_UNAVAILABLE, "cannot trace it: %m");
    }
    for (int i = 0; i < DESCRIPTOR_COUNT; i++)
        close_descriptor(&supervisor, i);
    restore_signals(&supervisor);
    return supervisor.child > 0 &&
           (!run->notes->unstarted || error_set(error, CODE_UNAVAILABLE, "cannot start it again"));
}

void run_free(struct run *run)
{
    if (run->notes)
        close(run->notes_fd);
    notes_unmap(run->notes);
    buffer_free(&run->logs[0]);
    buffer_free(&run->logs[1]);
    *run = (struct run){0};
}
