/* clear, start and stop. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "client/base/clock.h"
#include "client/cli/command.h"
#include "client/cli/print.h"

#define POLL_MS 5
#define SUSPENDED_MS 3000 /* how long `stop` waits for a daemon that a signal has suspended */
#define EXIT_MS 5000      /* what a daemon may need to exit, after its last build */
#define USUAL_JOB_SECONDS 600

static void show_cleared(const cupj_result *reply)
{
    print(stdout, "cleared your cache: %.0f entries were in memory\n",
          json_number(result_reply(reply), "entries"));
}

static enum exit_status run_clear(struct session *session, const struct arguments *arguments)
{
    (void)arguments;
    return reply_finish(session_ask(session, "clear"), false, show_cleared);
}

static const struct flag start_flags[] = {
    {"--private", NULL, "the user's private daemon, even if another answers"},
    {0},
};

static enum exit_status run_start(struct session *session, const struct arguments *arguments)
{
    session->may_launch = true;
    if (arguments_value(arguments, &start_flags[0]) && !session_go_private(session))
        return EXIT_SERVICE;
    cupj_result *reply = session_ask(session, "ping");
    if (cupj_result_status(reply) == CUPJ_NO_DAEMON) { /* the launch has said why */
        cupj_result_free(reply);
        return EXIT_SERVICE;
    }
    if (cupj_result_status(reply) == CUPJ_OK)
        print(stdout, "%s\n", session_socket(session));
    return reply_finish(reply, false, NULL);
}

enum process_state {
    PROCESS_RUNNING,
    PROCESS_SUSPENDED,
    PROCESS_GONE
};

static enum process_state state_of(pid_t pid)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    FILE *file = fopen(text, "re");
    if (!file)
        return kill(pid, 0) != 0 && errno == ESRCH ? PROCESS_GONE : PROCESS_RUNNING;
    const char *name_end = fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
    fclose(file);
    /* In a container whose first process reaps nothing, a daemon stays a zombie for good. */
    if (!name_end || text_starts_with(name_end, ") Z"))
        return PROCESS_GONE;
    return text_starts_with(name_end, ") T") ? PROCESS_SUSPENDED : PROCESS_RUNNING;
}

/* The process is watched and not the socket, since connecting could make systemd start another. */
static bool await_exit(pid_t pid, double timeout_ms)
{
    struct progress progress = progress_begin("waiting for the daemon to finish its builds");
    int64_t began = clock_ms(), ran_at = began;
    enum process_state state;
    while ((state = state_of(pid)) != PROCESS_GONE) {
        int64_t now = clock_ms();
        if (state == PROCESS_RUNNING)
            ran_at = now;
        if (now - ran_at >= SUSPENDED_MS || (double)(now - began) >= timeout_ms)
            break;
        clock_sleep(progress.shown ? 20 * POLL_MS : POLL_MS);
        progress_show(&progress, 0, 1);
    }
    progress_end(&progress);
    if (state == PROCESS_SUSPENDED)
        return complain("the daemon is suspended; it will exit after `kill -CONT %d`", pid);
    return state == PROCESS_GONE ||
           complain("the daemon has not exited after %s; `kill %d` ends its builds",
                    quantity_of_time(timeout_ms).text, pid);
}

/* A build that has just begun may need a compile and then a link. */
static double time_to_exit_ms(const cJSON *ping)
{
    double seconds = json_number(json_member(ping, "limits"), "job_timeout");
    return 2 * 1000 * (seconds > 0 ? seconds : USUAL_JOB_SECONDS) + EXIT_MS;
}

static enum exit_status run_stop(struct session *session, const struct arguments *arguments)
{
    (void)arguments;
    session->may_launch = false;
    cupj_result *reply = session_ask(session, "ping");
    if (cupj_result_status(reply) == CUPJ_NO_DAEMON && !session->named) {
        print(stderr, "no daemon is running\n");
        cupj_result_free(reply);
        return EXIT_DONE;
    }
    uint64_t pid = 0;
    double timeout_ms = time_to_exit_ms(result_reply(reply));
    if (cupj_result_status(reply) == CUPJ_OK) {
        json_whole(json_member(result_reply(reply), "pid"), &pid);
        cupj_result_free(reply);
        reply = session_ask(session, "stop");
    }
    enum exit_status status = reply_finish(reply, false, NULL);
    if (status == EXIT_DONE && pid > 0 && pid <= INT_MAX && !await_exit((pid_t)pid, timeout_ms))
        return EXIT_SERVICE;
    return status;
}

const struct command clear_command = {
    .name = "clear",
    .summary = "empty your part of the cache",
    .run = run_clear,
};

const struct command start_command = {
    .name = "start",
    .summary = "start a private daemon if none answers, and print the socket",
    .flags = start_flags,
    .run = run_start,
};

const struct command stop_command = {
    .name = "stop",
    .summary = "stop the daemon, and wait until it has gone",
    .run = run_stop,
};
