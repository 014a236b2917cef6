/* A run of a tool is an action. */
#include "client/preload/tools/serve.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/preload/common/report.h"
#include "client/preload/tools/findings.h"

#define GO_ON (-1)

/* Those who wait hear of a refusal at once, since each of them will have to run the tool. */
static void on_progress(void *context, const struct run *run)
{
    if (run->notes->refused)
        cupj_action_abandon(context, run->notes->refusal);
    else
        cupj_action_renew(context);
}

/* Returns the tool's status as wait() gives it, or GO_ON. */
static int make(cupj_action *action, struct findings *findings, struct error *error)
{
    struct run run = {0};
    bool ran = supervise(findings->command, on_progress, action, &run, error);
    findings->notes = run.notes;
    /* After a hang-up, just one of those who wait takes over. nvcc catches SIGTERM, and fails. */
    bool is_wanted = ran && action->state == ACTION_MAKING;
    if (is_wanted && (WIFSIGNALED(run.status) || (run.status && run.was_signalled)))
        error_set(&action->error, CODE_CANCELLED, "it was killed");
    else if (is_wanted && findings_gather(findings, &run, action, error))
        cupj_action_store(action);
    else
        cupj_action_abandon(action, error->message);
    findings->notes = NULL;
    run_free(&run);
    return ran ? run.status : GO_ON;
}

static int serve(cupj_action *action, struct command *command, struct error *error)
{
    struct findings findings = {.command = command};
    buffer_add_bytes(&action->key, buffer_bytes(&command->key));
    action->source = buffer_bytes(&command->text);
    action->prober = (struct prober){findings_probe, &findings};
    cupj_action_set_lease(action, PRELOAD_PATIENCE_MS); /* it is renewed several times a second */
    cupj_status found = cupj_action_lookup(action, -1);
    int status = GO_ON;
    if (found == CUPJ_MISS)
        status = make(action, &findings, error);
    else if (found == CUPJ_OK && findings_replay(command, action, error))
        status = 0;
    else
        cupj_action_abandon(action, error->message);
    findings_free(&findings);
    return status;
}

static bool has_streams(struct error *error)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            return error_set(error, CODE_BAD_REQUEST, "its descriptor %d is closed", fd);
    return true;
}

static _Noreturn void end_like(int status)
{
    if (WIFSIGNALED(status)) {
        /* If a core was due, the child has left it. */
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        signal(WTERMSIG(status), SIG_DFL);
        raise(WTERMSIG(status));
    }
    _exit(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
}

static bool is_question(char **words)
{
    return !words[1] || (!words[2] && words[1][0] == '-');
}

void cupj_serve_tool(const struct invocation *invocation)
{
    if (!invocation->words[0] || is_question(invocation->words))
        return;
    struct command command;
    struct error error = {0};
    bool is_understood = command_parse(&command, invocation, &error) && has_streams(&error);
    cupj_client *client = cupj_client_new(NULL);
    cupj_client_set_patience(client, PRELOAD_PATIENCE_MS);
    cupj_client_set_backoff(client, PRELOAD_BACKOFF_MS);
    cupj_action *action = cupj_action_new(client, invocation->tool->name, command.source);
    int status = GO_ON;
    if (action && is_understood)
        status = serve(action, &command, &error);
    else
        cupj_action_abandon(action, error.message);
    if (action)
        report_tool(action_use(action), command.source);
    cupj_action_free(action);
    cupj_client_free(client);
    command_free(&command);
    if (status != GO_ON)
        end_like(status);
}
