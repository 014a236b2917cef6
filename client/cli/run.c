/* cupj-client run: becomes the command, with the preload preloaded. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/cli/command.h"
#include "client/cli/launch.h"
#include "client/cli/print.h"
#include "client/cli/summary.h"
#include "client/cli/transfer.h"
#include "client/lib/archive.h"
#include "client/lib/connection.h"
#include "client/lib/request.h"
#include "util/locate.h"

/* The $LD_PRELOAD of the command. These complain on failure. */

#define SEPARATORS " :"
#define SANITIZER "san.so" /* as in gcc's libasan.so */

/* Puts `item` after the entries that mention `leader`, which may be NULL, and before the others. */
static void add_to_list(const char *variable, const char *item, const char *leader)
{
    const char *list = getenv(variable);
    list = list ? list : "";
    if (strstr(list, item))
        return;
    const char *rest = list;
    for (const char *found; leader && (found = strstr(rest, leader));)
        rest = found + strcspn(found, SEPARATORS);
    char *all = formatted("%.*s%s%s%s%s", (int)(rest - list), list, rest > list ? ":" : "", item,
                          *rest && rest == list ? ":" : "", rest);
    setenv(variable, all, true);
    free(all);
}

/* The loader takes a symbol from the first that has it, and the preload passes each call on to the
 * next. So it goes first, where no other preload can hide NVRTC from it. Only the runtime of one of
 * gcc's sanitizers must lead.
 *
 * The loader splits its list at blanks and colons, so a path that has one goes in by a link. */
static bool preload(const char *path)
{
    char cache[PATH_MAX];
    if (!strpbrk(path, SEPARATORS)) {
        add_to_list("LD_PRELOAD", path, SANITIZER);
        return true;
    }
    if (!launch_cache_folder(cache, &(struct error){0}) || strpbrk(cache, SEPARATORS))
        return complain("LD_PRELOAD cannot hold the path %s", path);
    char *link = formatted("%s/preload-%016lx.so", cache, bytes_checksum(bytes_of(path)));
    bool linked =
        symlink(path, link) == 0 || errno == EEXIST || complain("cannot make %s: %m", link);
    if (linked)
        add_to_list("LD_PRELOAD", link, SANITIZER);
    free(link);
    return linked;
}

static bool preload_cupj(void)
{
    char path[PATH_MAX];
    if (!launch_path("../lib/cupj/libcupj-preload.so", path))
        return complain("there is no preload at %s", path);
    /* The preload makes this the default too, but a program may bring defaults of its own. */
    add_to_list("ASAN_OPTIONS", "verify_asan_link_order=0", NULL);
    return preload(path);
}

/* Once the loader has this NVRTC, it gives it to whoever asks for one of that name. */
static bool preload_nvrtc(const char *path)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (!library || !dlsym(library, "nvrtcVersion"))
        return complain("%s is not an NVRTC that can be loaded", path);
    setenv("CUPJ_NVRTC", path, true);
    return preload(path);
}

/* The subcommand. */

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
    FLAG_NVRTC,
    FLAG_TENANT,
    FLAG_SKIP,
    FLAG_EXPORT,
    FLAG_SEED
};

static const struct flag flags[] = {
    [FLAG_RECORD] = {"--record", "FILE", "add NVRTC's compiles to FILE, for warm; %h is the host"},
    [FLAG_REQUIRE] = {"--require", NULL, "fail an NVRTC compile that the daemon cannot serve"},
    [FLAG_SUMMARY] = {"--summary", NULL, "at the end, say what was served and what not"},
    [FLAG_NVRTC] = {"--nvrtc", "PATH",
                    "give the command this NVRTC: a library, a toolkit or an environment"},
    [FLAG_TENANT] = {"--tenant", "FILE", "share results with all who have the secret in FILE"},
    [FLAG_SKIP] = {"--skip", "KIND,...",
                   "leave these alone: nvrtc, nvcc, ptxas, triton, inductor, jax, driver"},
    [FLAG_EXPORT] = {"--export", "FILE", "at the end, write the results that the job used to FILE"},
    [FLAG_SEED] = {"--seed", "FILE", "serve the results in FILE, from export, where they lie"},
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
    if (started)
        complain("--record notes " RECORDED_KINDS);
    setenv("CUPJ_RECORD", path, true);
    cupj_record_free(record);
    free(path);
    return started;
}

/* The command inherits a connection that it never uses, so a private daemon stays for as long as it
 * runs. That connection has no tenant, since a container may inherit it too. The number is one that
 * shell scripts leave alone. */
static void keep_daemon_awake(const char *path)
{
    static const char alone[] = "{\"op\":\"tenant\",\"alone\":true}\n";
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
        send(fd, alone, strlen(alone), MSG_NOSIGNAL) > 0)
        fcntl(fd, F_DUPFD, 100);
}

/* A process whose NVRTC this daemon will not load has $CUPJ_CLIENT start a private one. If no
 * daemon has answered yet, each process seeks the socket for itself. */
static void name_daemon(struct session *session, bool answered)
{
    char *socket = absolute(session_socket(session)), self[PATH_MAX];
    if (answered || session->named)
        setenv("CUPJ_SOCKET", socket, true);
    if (realpath("/proc/self/exe", self))
        setenv("CUPJ_CLIENT", self, true);
    keep_daemon_awake(socket);
    free(socket);
}

/* `path` may be NULL. */
static bool name_tenant(const char *path)
{
    if (!path)
        return true;
    struct buffer secret = {0};
    struct error error;
    bool is_good =
        tenant_read_secret(path, &secret, &error) || complain("%s; %s", error.message, error.hint);
    char *whole = absolute(path);
    setenv(TENANT_VARIABLE, whole, true);
    free(whole);
    buffer_free(&secret);
    return is_good;
}

/* A bad flag ends `run`. A bad variable, which may be an image's, only costs the seed. */
static bool name_seed(const struct arguments *arguments)
{
    const char *flagged = arguments_value(arguments, &flags[FLAG_SEED]);
    for (size_t i = 0; i < arguments->flag_count; i++)
        if (arguments->flags[i].flag == &flags[FLAG_SEED] && arguments->flags[i].value != flagged)
            return complain("there can be one --seed; to join files, import them and export");
    const char *path = flagged ? flagged : variable_value(SEED_VARIABLE);
    bool is_good = path && transfer_check_seed(path);
    char *whole = is_good ? absolute(path) : NULL;
    if (whole)
        setenv(SEED_VARIABLE, whole, true);
    else
        unsetenv(SEED_VARIABLE);
    free(whole);
    return is_good || !flagged;
}

/* `list` may be NULL. */
static bool name_skipped(const char *list)
{
    const char *rest = list;
    for (struct bytes kind; list_next(&rest, &kind);) {
        char name[LIMIT_KIND_BYTES + 1];
        snprintf(name, sizeof name, "%.*s", (int)kind.size, kind.data);
        if (*name && strcmp(name, "nvrtc") != 0 && word_find(listed_kinds, name) < 0)
            return complain("cannot skip '%s': run --help lists the kinds", name);
    }
    if (list)
        setenv("CUPJ_SKIP", list, true);
    return true;
}

/* A daemon that is late or down must not hold the job up, and may serve it later. */
static enum launch_state reach_daemon(struct session *session, const char *command, bool required)
{
    enum launch_state daemon = session_reach(session, REACH_MS);
    if (daemon == LAUNCH_LATE)
        complain("the daemon has not answered in %d s; starting %s, whose compiles go to it once "
                 "it does",
                 REACH_MS / 1000, command);
    if (daemon != LAUNCH_FAILED || !session->named || required)
        return daemon;
    complain("starting %s all the same; its compiles go to the daemon once that answers", command);
    return LAUNCH_LATE;
}

static void prepare_summary(struct session *session, bool is_wanted, bool answered)
{
    session->may_launch = false;
    session->timeout_ms = REACH_MS;
    cupj_result *ping = is_wanted && answered ? session_ask(session, "ping") : NULL;
    if (is_wanted)
        setenv("CUPJ_SUMMARY", "1", true);
    summary_prepare(is_wanted, json_text(result_reply(ping), "tenant"));
    cupj_result_free(ping);
}

/* The exit status if `run` must not go on. If it only cannot use cupj, the command runs as it is.
 */
static enum exit_status set_up(struct session *session, const struct arguments *arguments)
{
    const char *tenant_flag = arguments_value(arguments, &flags[FLAG_TENANT]);
    const char *flagged = arguments_value(arguments, &flags[FLAG_NVRTC]);
    const char *named = flagged ? flagged : variable_value("CUPJ_NVRTC");
    bool required = arguments_value(arguments, &flags[FLAG_REQUIRE]);
    const char *exported = arguments_value(arguments, &flags[FLAG_EXPORT]);
    bool usable = name_tenant(tenant_flag ? tenant_flag : variable_value(TENANT_VARIABLE));
    if (!usable && tenant_flag)
        return EXIT_USAGE;
    enum launch_state daemon =
        usable ? reach_daemon(session, *arguments->rest, required || exported) : LAUNCH_FAILED;
    usable = daemon != LAUNCH_FAILED;

    char found[PATH_MAX], nvrtc[PATH_MAX];
    if (named && !(locate_nvrtc(named, found) && realpath(found, nvrtc))) {
        usable = complain("no NVRTC of CUDA 12 or later was found in %s", named);
        if (flagged)
            return EXIT_USAGE;
    }
    if (usable && (!named || preload_nvrtc(nvrtc)) && preload_cupj())
        name_daemon(session, daemon == LAUNCH_DONE);
    else if (required || exported)
        return EXIT_SERVICE;
    else
        complain("running %s without cupj", *arguments->rest);
    if (required)
        setenv("CUPJ_REQUIRE", "1", true);
    if (exported && !transfer_export_job())
        return EXIT_USAGE;
    prepare_summary(session, arguments_value(arguments, &flags[FLAG_SUMMARY]),
                    daemon == LAUNCH_DONE);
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
    const char *skipped = arguments_value(arguments, &flags[FLAG_SKIP]);
    const char *exported = arguments_value(arguments, &flags[FLAG_EXPORT]);
    if ((exported && !transfer_name_export(exported)) ||
        !name_skipped(skipped ? skipped : variable_value("CUPJ_SKIP")) ||
        (record && !start_record(record)) || !name_seed(arguments))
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
    .summary = "run a program whose compiles go through cupj",
    .rest = "COMMAND...",
    .flags = flags,
    .run = run_run,
};
