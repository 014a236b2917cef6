#include "client/programs/serve.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/programs/answers.h"
#include "client/programs/conversation.h"
#include "client/programs/replay.h"

struct server {
    struct command command;
    struct conversation conversation;
    struct verdict *verdict;
    struct error error; /* why the conversation ended early */

    struct run run;
    uint64_t run_ask;
};

static bool is_refused(const struct server *server)
{
    return server->verdict->not_kept.code != CODE_OK;
}

/* Those who wait hear of a refusal at once, since each of them will have to run the program. */
static void on_progress(void *context, const struct run *run)
{
    struct server *server = context;
    if (is_refused(server))
        return;
    if (run->notes->refused) {
        error_set(&server->verdict->not_kept, CODE_UNAVAILABLE, "%s", run->notes->refusal);
        conversation_say_not_kept(&server->conversation, server->run_ask, run->notes->refusal,
                                  &server->error);
    } else {
        conversation_say_running(&server->conversation, server->run_ask, &server->error);
    }
}

static bool run_program(struct server *server, const struct message *ask)
{
    struct verdict *verdict = server->verdict;
    if (verdict->state == VERDICT_RAN ||
        !json_whole(json_member(ask->json, "ask"), &server->run_ask))
        return error_nonsense(&server->error, "a malformed ask");
    if (!supervise(&server->command, on_progress, server, &server->run, &server->error))
        return false;
    verdict->state = VERDICT_RAN;
    verdict->status = server->run.status;
    /* After a hang-up, just one of those who wait takes over. nvcc catches SIGTERM, and fails. */
    if (WIFSIGNALED(verdict->status) || (verdict->status && server->run.was_signalled))
        return error_set(&server->error, CODE_CANCELLED, "it was killed");
    if (is_refused(server))
        return true;

    struct findings findings = {0};
    bool said = findings_gather(&findings, &server->command, &server->run, &verdict->not_kept)
                    ? conversation_say_done(&server->conversation, server->run_ask, &findings,
                                            &server->run, &server->error)
                    : conversation_say_not_kept(&server->conversation, server->run_ask,
                                                verdict->not_kept.message, &server->error);
    findings_free(&findings);
    return said;
}

static bool answer_ask(struct server *server, const struct message *message)
{
    struct ask ask;
    struct answer answer = {0};
    struct error *error = &server->error;
    bool answered =
        ask_decode(message, &ask, error) &&
        answers_make(&ask, &server->command.names, server->run.notes, &answer, error) &&
        connection_send(server->conversation.connection, answer_encode(&answer, &ask), error);
    answer_free(&answer);
    return answered;
}

static bool take_reply(struct server *server, const struct message *reply)
{
    struct verdict *verdict = server->verdict;
    if (verdict->state == VERDICT_RAN)
        return true;
    int tier = word_find(tier_words, json_text(reply->json, "cache"));
    if (tier < 0)
        return error_nonsense(&server->error, "a reply that names no tier");
    if (!replay(&server->command, reply, &server->error))
        return false;
    verdict->state = VERDICT_SERVED;
    verdict->tier = tier;
    verdict->saved_ms = json_number(reply->json, "cpu_ms") - clock_cpu_ms();
    return true;
}

static bool converse(struct server *server)
{
    bool going = conversation_begin(&server->conversation, &server->command, &server->error);
    for (bool replied = false; going && !replied;) {
        struct message message;
        if (!conversation_next(&server->conversation, &message, &server->error))
            return false;
        replied = !json_member(message.json, "ask");
        if (replied)
            going = take_reply(server, &message);
        else if (strcmp(json_text(message.json, "want"), "run") == 0)
            going = run_program(server, &message);
        else
            going = answer_ask(server, &message);
        message_free(&message);
    }
    return going;
}

static bool may_begin(struct server *server, const struct invocation *invocation)
{
    if (!command_parse(&server->command, invocation, &server->error))
        return false;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            return error_set(&server->error, CODE_BAD_REQUEST, "its descriptor %d is closed", fd);
    return invocation->may_ask ||
           error_set(&server->error, CODE_UNAVAILABLE, "the daemon hung a moment ago");
}

static bool is_question(char **words)
{
    return !words[1] || (!words[2] && words[1][0] == '-');
}

void cupj_serve_program(const struct invocation *invocation, struct verdict *verdict)
{
    *verdict = (struct verdict){.state = VERDICT_NO_COMPILE};
    if (!invocation->words[0] || is_question(invocation->words))
        return;
    struct server server = {.verdict = verdict};
    verdict->state = VERDICT_GO_ON;
    if (!(may_begin(&server, invocation) && converse(&server)) && !is_refused(&server))
        verdict->not_kept = server.error;
    verdict->daemon_hung = server.conversation.daemon_hung;
    snprintf(verdict->source, sizeof verdict->source, "%s",
             server.command.source ? server.command.source : "?");
    conversation_end(&server.conversation);
    run_free(&server.run);
    command_free(&server.command);
}
