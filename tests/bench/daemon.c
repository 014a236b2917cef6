#include "tests/bench/daemon.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/bench/system.h"
#include "tests/bench/timing.h"

#define LOG_FILE "cupjd.log"
#define POLL_SECONDS 0.005
#define CALL_TIMEOUT_MS 120000

/* The reply, which the caller deletes; or NULL if nothing listens. */
static cJSON *call(const struct daemon *daemon, const char *op, const char *flag)
{
    cupj_result *result;
    cupj_status status = cupj_call(daemon->client, op, flag, NULL, 0, CALL_TIMEOUT_MS, &result);
    if (status != CUPJ_OK && status != CUPJ_NO_DAEMON)
        fail("%s: %s", op, cupj_result_message(result));
    cJSON *reply = status == CUPJ_OK ? cJSON_Parse(cupj_result_json(result)) : NULL;
    cupj_result_free(result);
    return reply;
}

static _Noreturn void become_daemon(const char *socket, const char *flag)
{
    char *program = sibling_path("../bin/cupjd");
    int log = open(LOG_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    require(log >= 0 && dup2(log, STDERR_FILENO) >= 0, LOG_FILE);
    execl(program, program, "--socket", socket, flag, NULL);
    fail("cannot run %s", program);
}

static _Noreturn void fail_with_log(const char *problem)
{
    struct buffer log = {0};
    buffer_read(&log, open(LOG_FILE, O_RDONLY | O_CLOEXEC), SIZE_MAX);
    fail("cupjd %s. Its log:\n%s", problem, buffer_text(&log));
}

static const cJSON *default_toolkit(const cJSON *ping)
{
    const cJSON *toolkit;
    cJSON_ArrayForEach (toolkit, json_member(ping, "toolkits"))
        if (cJSON_IsTrue(json_member(toolkit, "default")) && json_member(toolkit, "library"))
            return toolkit;
    fail_with_log("has no working toolkit");
}

struct daemon daemon_start(const char *flag)
{
    struct daemon daemon = {.socket = scratch_path("cupjd.sock"), .pid = process_fork()};
    if (daemon.pid == 0)
        become_daemon(daemon.socket, flag);
    daemon.client = cupj_client_new(daemon.socket);
    while (!(daemon.ping = call(&daemon, "ping", "wait"))) {
        if (waitpid(daemon.pid, NULL, WNOHANG) != 0)
            fail_with_log("did not start");
        time_sleep(POLL_SECONDS);
    }
    daemon.toolkit = default_toolkit(daemon.ping);

    const char *library = json_text(daemon.toolkit, "library");
    char *beside = format_text("%.*s../include", (int)(basename(library) - library), library);
    daemon.headers = realpath(beside, NULL);
    require(daemon.headers, beside);
    free(beside);
    return daemon;
}

void daemon_stop(struct daemon *daemon)
{
    cJSON_Delete(call(daemon, "stop", NULL));
    cupj_client_free(daemon->client);
    int status;
    if (waitpid(daemon->pid, &status, 0) != daemon->pid || status != 0)
        fail_with_log("did not stop cleanly");
    cJSON_Delete(daemon->ping);
    free(daemon->socket);
    free(daemon->headers);
}

void daemon_clear(const struct daemon *daemon)
{
    cJSON_Delete(call(daemon, "clear", NULL));
}

double daemon_stat(const struct daemon *daemon, const char *group, const char *name)
{
    cJSON *stats = call(daemon, "stats", NULL);
    if (!stats)
        fail_with_log("has gone");
    const cJSON *figure = json_member(json_member(stats, group), name);
    double value = figure ? figure->valuedouble : -1;
    cJSON_Delete(stats);
    return value;
}

bool daemon_await(const struct daemon *daemon, const char *group, const char *name, double least,
                  double seconds)
{
    double deadline = time_now() + seconds;
    while (daemon_stat(daemon, group, name) < least) {
        if (time_now() > deadline)
            return false;
        time_sleep(POLL_SECONDS);
    }
    return true;
}

double daemon_memory(const struct daemon *daemon, const char *key)
{
    char *path = format_text("/proc/%d/status", daemon->pid);
    char *kibibytes = file_field(path, key);
    double bytes = kibibytes ? strtod(kibibytes, NULL) * 1024 : 0;
    free(kibibytes);
    free(path);
    return bytes;
}

void daemon_expect(cupj_client *client, const cupj_request *request, const char *tier,
                   size_t *reply_size)
{
    cupj_result *result;
    if (cupj_build(client, request, -1, &result) != CUPJ_OK)
        fail("a build failed: %s\n%s", cupj_result_message(result), cupj_result_log(result));
    if (strcmp(cupj_result_cache(result), tier) != 0 || cupj_image_size(result, 0) == 0)
        fail("expected an image from \"%s\", and got %s", tier, cupj_result_json(result));
    if (reply_size)
        *reply_size = strlen(cupj_result_json(result)) + 1 + cupj_image_size(result, 0);
    cupj_result_free(result);
}
