/* cupj-client run: becomes the command, with the drop-in preloaded. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/cli/command.h"
#include "client/cli/provide.h"
#include "client/cli/seek.h"

/* As a shell has them. */
enum {
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127
};

enum {
    FLAG_RECORD,
    FLAG_REQUIRE,
    FLAG_NVRTC
};

static const struct flag flags[] = {
    [FLAG_RECORD] = {"--record", "FILE", "add the job's builds to FILE, for warm; %h is the host"},
    [FLAG_REQUIRE] = {"--require", NULL, "fail a compile that the daemon cannot serve"},
    [FLAG_NVRTC] = {"--nvrtc", "PATH",
                    "the NVRTC library, toolkit or environment that the command uses"},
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

static void preload(const struct session *session, const struct nvrtc *nvrtc)
{
    const char *others = getenv("LD_PRELOAD");
    /* After the others, as a sanitizer's runtime must come first. */
    char *all =
        formatted("%s%s%s", others ? others : "", others && *others ? ":" : "", nvrtc->dropin);
    char *answering = session_socket(session), *socket = absolute(answering);
    setenv("LD_PRELOAD", all, true);
    setenv("CUPJ_NVRTC", nvrtc->path, true);
    setenv("CUPJ_SOCKET", socket, true);
    keep_daemon_awake(socket);
    free(all);
    free(answering);
    free(socket);
}

static enum exit_status run_run(struct session *session, const struct arguments *arguments)
{
    const char *record = arguments_value(arguments, &flags[FLAG_RECORD]);
    const char *named = arguments_value(arguments, &flags[FLAG_NVRTC]);
    bool required = arguments_value(arguments, &flags[FLAG_REQUIRE]);
    char **command = arguments->rest;
    if (!*command) {
        complain("run needs a command, after --");
        return EXIT_USAGE;
    }
    if (record && !start_record(record))
        return EXIT_USAGE;
    if (session->named) {
        struct reply ping = session_ask(session, "ping");
        if (reply_finish(&ping, false, NULL) != EXIT_DONE)
            return EXIT_SERVICE;
    }

    struct search search;
    struct nvrtc nvrtc;
    bool found = seek_nvrtc(&search, named ? named : getenv("CUPJ_NVRTC"), command) ||
                 complain("no NVRTC of CUDA 12 or 13 was found %s %s", named ? "in" : "for",
                          named ? named : *command);
    if (found && provide_dropin(&nvrtc, search.found) && provide_daemon(session, &nvrtc))
        preload(session, &nvrtc);
    else if (required || (named && !found))
        return found || !named ? EXIT_SERVICE : EXIT_USAGE;
    else
        complain("running %s without cupj", *command);
    if (required)
        setenv("CUPJ_REQUIRE", "1", true);

    /* With no process in between, signals and the exit status are simply the command's. */
    fflush(NULL);
    execvp(*command, command);
    int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
    complain("cannot run %s: %m", *command);
    return (enum exit_status)status;
}

const struct command run_command = {
    .name = "run",
    .summary = "run a program whose NVRTC compiles go to the daemon",
    .rest = "COMMAND...",
    .flags = flags,
    .run = run_run,
};
