/* A run of a tool is an action. */
#include "client/preload/tools/serve.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/preload/common/report.h"
#include "client/preload/tools/opening.h"
#include "client/preload/tools/stages.h"

#define GO_ON (-1)

struct serving {
    struct command command;
    cupj_action *action;
    cupj_action *stages; /* or NULL */
    struct findings findings;
    struct run run;
    struct result result; /* of a whole run */
    bool is_finished;     /* from the stages */
    struct error error;
};

/* Those who wait hear of a refusal at once, since each of them will have to run the tool. */
static void on_progress(void *context, const struct run *run)
{
    const struct serving *serving = context;
    if (run->notes->refused)
        cupj_action_abandon(serving->action, run->notes->refusal);
    else
        cupj_action_renew(serving->action);
}

static void on_compiling(void *context, const struct run *run)
{
    struct serving *serving = context;
    on_progress(context, run);
    if (serving->action->state == ACTION_MAKING)
        result_search_ahead(&serving->result, &serving->findings, run);
}

static bool restore_stages(void *context, const struct run *run)
{
    const struct serving *serving = context;
    return stages_restore(serving->stages, &serving->command, run->notes);
}

/* After a hang-up, just one of those who wait takes over. nvcc catches SIGTERM, and fails. */
static bool was_killed(struct serving *serving)
{
    const struct run *run = &serving->run;
    bool is_killed = WIFSIGNALED(run->status) || (run->status && run->was_signalled);
    if (is_killed && serving->action->state == ACTION_MAKING)
        error_set(&serving->action->error, CODE_CANCELLED, "it was killed");
    return is_killed;
}

static bool open_run(struct serving *serving)
{
    run_free(&serving->run);
    bool is_open = run_open(&serving->run, &serving->command, &serving->error);
    serving->findings.notes = serving->run.notes;
    return is_open;
}

/* The probes that the stages rest on go into the notes, for the result that is made from them. */
static bool find_stages(struct serving *serving)
{
    serving->stages = stages_new(serving->action->client, &serving->command);
    if (!serving->stages)
        return false;
    serving->stages->prober = serving->action->prober;
    serving->findings.adds_notes = true;
    bool is_found = cupj_action_lookup(serving->stages, -1) == CUPJ_OK;
    serving->findings.adds_notes = false;
    cupj_action_renew(serving->action);
    return is_found;
}

/* These return the tool's status as wait() gives it, or GO_ON. */

/* A cubin's own result stays, since it serves all paths of its length. */
static int finish(struct serving *serving)
{
    const struct command *command = &serving->command;
    struct supervision supervision = {on_progress, restore_stages, serving, .is_quiet = true};
    bool has_run = supervise(command, &supervision, &serving->run, &serving->error);
    if (!has_run || serving->run.status != 0 || *serving->run.notes->claim)
        temporary_remove_all(serving->run.notes); /* the stages' files, which nvcc may have left */
    if (!has_run)
        return GO_ON;
    if (was_killed(serving))
        return serving->run.status;
    struct result result = {0};
    serving->is_finished = result_gather_finished(&result, &serving->findings, &serving->run,
                                                  serving->stages, &serving->error) &&
                           result_replay(command, serving->stages, false);
    if (serving->is_finished && command->packs_code &&
        result_add(&result, &serving->findings, true, serving->action, &serving->error))
        cupj_action_store(serving->action);
    result_free(&result);
    return serving->is_finished ? 0 : GO_ON;
}

/* The stages go first, since those who wait in other places look for them next. */
static int compile(struct serving *serving)
{
    struct supervision supervision = {on_compiling, .context = serving};
    struct opening opening;
    opening_choose(&opening, &serving->command, serving->run.notes);
    if (!supervise(&serving->command, &supervision, &serving->run, &serving->error))
        return GO_ON;
    opening_learn(&opening, &serving->command, serving->run.notes);
    serving->action->other_ms = (double)serving->run.notes->held.spent_us / 1000;
    struct result *result = &serving->result;
    if (!was_killed(serving) && serving->action->state == ACTION_MAKING &&
        result_gather(result, &serving->findings, &serving->run, &serving->error) &&
        result_add(result, &serving->findings, true, serving->action, &serving->error)) {
        cupj_action_renew(serving->action);
        stages_store(serving->stages, result, &serving->findings, &serving->run);
        cupj_action_store(serving->action);
    }
    return serving->run.status;
}

static int make(struct serving *serving, bool may_finish)
{
    if (!open_run(serving))
        return GO_ON;
    if (find_stages(serving)) {
        int status = may_finish ? finish(serving) : GO_ON;
        if (status != GO_ON)
            return status;
        cupj_action_reject(serving->stages);
    }
    return !serving->run.notes->count || open_run(serving) ? compile(serving) : GO_ON;
}

static int serve(struct serving *serving)
{
    const struct command *command = serving->findings.command = &serving->command;
    cupj_action *action = serving->action;
    buffer_add_bytes(&action->key, buffer_bytes(&command->key));
    action->source = buffer_bytes(&command->text);
    action->prober = (struct prober){findings_probe, &serving->findings};
    cupj_action_set_lease(action, PRELOAD_PATIENCE_MS); /* it is renewed several times a second */
    cupj_status found = cupj_action_lookup(action, -1);
    if (found == CUPJ_OK && result_replay(command, action, true))
        return 0;
    if (found == CUPJ_OK)
        cupj_action_reject(action);
    else if (found != CUPJ_MISS)
        return GO_ON;
    return make(serving, found == CUPJ_OK || command->packs_code);
}

static void report(const struct serving *serving)
{
    struct use use = action_use(serving->is_finished ? serving->stages : serving->action);
    char tier[64];
    use.kind = serving->command.tool->name;
    if (serving->is_finished) {
        snprintf(tier, sizeof tier, "%s, but for its last stages", use.tier);
        use.tier = tier;
        use.saved_ms -= clock_children_ms();
    }
    report_tool(use, serving->command.source);
    tally_count(&use);
}

static void report_held(const struct serving *serving)
{
    const struct notes *notes = serving->run.notes;
    if (!notes || !(notes->held.spent_us || notes->held.has_failure))
        return;
    struct use use = {"nvcc-held", notes->held.resumed ? "held" : NULL,
                      notes->held.has_failure ? notes->held.failure : NULL,
                      (double)notes->held.saved_us / 1000};
    report_opening(use, notes->held.resumed, serving->command.source);
    tally_count(&use);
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
    struct serving serving = {0};
    bool is_understood =
        command_parse(&serving.command, invocation, &serving.error) && has_streams(&serving.error);
    cupj_client *client = cupj_client_new(NULL);
    cupj_client_set_patience(client, PRELOAD_PATIENCE_MS);
    cupj_client_set_backoff(client, PRELOAD_BACKOFF_MS);
    serving.action = cupj_action_new(client, invocation->tool->name, serving.command.source);
    int status = serving.action && is_understood ? serve(&serving) : GO_ON;
    if (serving.action) {
        if (serving.action->state != ACTION_FOUND && serving.action->error.code != CODE_CANCELLED)
            cupj_action_abandon(serving.action, serving.error.message);
        serving.action->is_untallied = true;
        report(&serving);
        report_held(&serving);
    }
    cupj_action_free(serving.stages);
    cupj_action_free(serving.action);
    cupj_client_free(client);
    result_free(&serving.result);
    run_free(&serving.run);
    findings_free(&serving.findings);
    command_free(&serving.command);
    if (status != GO_ON)
        end_like(status);
}
