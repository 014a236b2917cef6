/* cupj-client run: becomes the command, with the drop-in preloaded. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/base/locate.h"
#include "client/cli/command.h"
#include "client/cli/preload.h"
#include "client/dropin/tally.h"

/* The longest that the command is held back for a daemon. */
#define REACH_MS 2000

/* As a shell has them. */
enum {
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127
};

enum {
    FLAG_RECORD,
    FLAG_REQUIRE,
    FLAG_SUMMARY,
    FLAG_NVRTC
};

static const struct flag flags[] = {
    [FLAG_RECORD] = {"--record", "FILE", "add NVRTC's compiles to FILE, for warm; %h is the host"},
    [FLAG_REQUIRE] = {"--require", NULL, "fail an NVRTC compile that the daemon cannot serve"},
    [FLAG_SUMMARY] = {"--summary", NULL, "at the end, say what was served and what not"},
    [FLAG_NVRTC] = {"--nvrtc", "PATH",
                    "give the command this NVRTC: a library, a toolkit or an environment"},
    {0},
};

static char *absolute(const char *path)
{
    char cwd[PATH_MAX];
    return path[0] != '/' && getcwd(cwd, sizeof cwd) ? formatted("%s/%s", cwd, path)
                                                     : formatted("%s", path);
}

static bool start_record(const char *name)
{
    char *path = absolute(name);
    cupj_record *record = cupj_record_create(path);
    const char *problem = cupj_record_problem(record);
    bool started = !*problem || complain("cannot record to %s: %s", name, problem);
    setenv("CUPJ_RECORD", path, true);
    cupj_record_free(record);
    free(path);
    return started;
}

/* The command inherits a connection that it never uses, so a private daemon stays for as long as it
 * runs. The number is one that shell scripts leave alone. */
static void keep_daemon_awake(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        fcntl(fd, F_DUPFD, 100);
}

/* A process whose NVRTC this daemon will not load has $CUPJ_CLIENT start a private one. If no
 * daemon has answered yet, each process seeks the socket for itself. */
static void name_daemon(const struct session *session, bool answered)
{
    char *answering = session_socket(session), *socket = absolute(answering), self[PATH_MAX];
    if (answered || session->named)
        setenv("CUPJ_SOCKET", socket, true);
    if (realpath("/proc/self/exe", self))
        setenv("CUPJ_CLIENT", self, true);
    keep_daemon_awake(socket);
    tally_create();
    free(answering);
    free(socket);
}

/* The exit status if `run` must not go on. If it only cannot use cupj, the command runs as it is.
 */
static enum exit_status set_up(struct session *session, const struct arguments *arguments)
{
    const char *flagged = arguments_value(arguments, &flags[FLAG_NVRTC]);
    const char *named = flagged ? flagged : getenv("CUPJ_NVRTC");
    bool required = arguments_value(arguments, &flags[FLAG_REQUIRE]);
    enum launch_state daemon = session_reach(session, REACH_MS);
    if (daemon == LAUNCH_LATE)
        complain("the daemon has not answered in %d s; starting %s, whose compiles go to it once "
                 "it does",
                 REACH_MS / 1000, *arguments->rest);
    bool usable = daemon != LAUNCH_FAILED;
    if (!usable && session->named)
        return EXIT_SERVICE;

    struct search search = {.soname = ANY_NVRTC};
    if (named && *named && !locate_named(&search, named)) {
        usable = complain("no NVRTC of CUDA 12 or later was found in %s", named);
        if (flagged)
            return EXIT_USAGE;
    }
    if (usable && preload_dropin() && (!search.found[0] || preload_nvrtc(search.found)))
        name_daemon(session, daemon == LAUNCH_DONE);
    else if (required)
        return EXIT_SERVICE;
    else
        complain("running %s without cupj", *arguments->rest);
    if (required)
        setenv("CUPJ_REQUIRE", "1", true);
    if (arguments_value(arguments, &flags[FLAG_SUMMARY]))
        setenv("CUPJ_SUMMARY", "1", true);
    return EXIT_DONE;
}

static enum exit_status run_run(struct session *session, const struct arguments *arguments)
{
    const char *record = arguments_value(arguments, &flags[FLAG_RECORD]);
    char **command = arguments->rest;
    if (!*command) {
        complain("run needs a command, after --");
        return EXIT_USAGE;
    }
    if (record && !start_record(record))
        return EXIT_USAGE;
    enum exit_status failure = set_up(session, arguments);
    if (failure != EXIT_DONE)
        return failure;

    /* With no process in between, signals and the exit status are simply the command's. */
    fflush(NULL);
    execvp(*command, command);
    int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
    complain("cannot run %s: %m", *command);
    return (enum exit_status)status;
}

const struct command run_command = {
    .name = "run",
    .summary = "run a program whose compiles by NVRTC, nvcc and ptxas go through cupj",
    .rest = "COMMAND...",
    .flags = flags,
    .run = run_run,
};
