#include "client/lib/call.h"

#include <limits.h>
#include <string.h>

#include "client/base/clock.h"
#include "client/base/files.h"
#include "client/lib/archive.h"
#include "client/lib/encode.h"
#include "client/lib/record.h"
#include "client/lib/result.h"

/* What may be in flight at once: enough for every worker, and well inside the daemon's limits. */
#define WINDOW_REQUESTS 256
#define WINDOW_BYTES (64 * MIB)

#define RECONNECT_FOR_MS 2000
#define RECONNECT_EVERY_MS 10
#define MOST_RESENDS 3

/* Stands for the NULL result, in which memory ran out, while NULL still means "unanswered". */
static max_align_t no_memory;
#define NO_MEMORY ((cupj_result *)&no_memory)

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static bool report_progress(struct call *call)
{
    if (!call->progress)
        return true;
    call->reported_at = clock_ms();
    return call->progress(call->context, call->done, call->count) == 0 ||
           error_set(call->error, CODE_CANCELLED, "the caller cancelled the build");
}

/* Whether the caller still wants the replies. */
static bool may_go_on(struct call *call, int64_t now)
{
    if (now >= call->deadline)
        return error_set(call->error, CODE_TIMEOUT, "no reply came within the caller's timeout");
    return now - call->reported_at < TICK_MS || report_progress(call);
}

static void settle(struct call *call, size_t index, cupj_result *result)
{
    call->results[index] = result ? result : NO_MEMORY;
    call->done++;
}

static bool fill_window(struct call *call)
{
    struct attempt *attempt = &call->attempt;
    struct connection *connection = attempt->connection;
    while (attempt->next < call->count && attempt->flying < WINDOW_REQUESTS &&
           attempt->flying_bytes < WINDOW_BYTES && !attempt->stopping && !connection->refusing &&
           !connection_unsent(connection)) {
        size_t index = attempt->next++;
        if (call->results[index])
            continue;
        const cupj_request *request = call->requests[index];
        struct envelope envelope = {attempt->first_id + index, call->cwd, connection->trusted,
                                    &call->client->toolkits};
        struct buffer message;
        struct error refusal;
        if (!encode_request(request, &envelope, &message, &refusal)) {
            settle(call, index, result_from_error(&refusal));
            continue;
        }
        attempt->flying++;
        attempt->flying_bytes += request->items.size;
        if (!connection_send(connection, message, call->error))
            return false;
    }
    return true;
}

static bool answer_ask(struct call *call, const cupj_request *request, const struct message *ask)
{
    struct attempt *attempt = &call->attempt;
    if (call->prober && strcmp(json_text(ask->json, "want"), "run") == 0)
        return (json_whole(json_member(ask->json, "ask"), &attempt->run_ask) && attempt->run_ask) ||
               error_nonsense(call->error, "a malformed ask");
    struct buffer answer;
    if (attempt->connection->trusted && strcmp(json_text(ask->json, "want"), "results") == 0)
        return answer_from_seed(ask, &answer, call->error) &&
               connection_send(attempt->connection, answer, call->error);
    if (!call->prober && (!attempt->connection->trusted || !request_offers_files(request)))
        return error_nonsense(call->error, "an ask for files, though none were offered");
    const char *cwd = request_field(request, FIELD_CWD);
    return answer_make(ask, call->prober, cwd ? cwd : call->cwd, &answer, call->error) &&
           connection_send(attempt->connection, answer, call->error);
}

static void take_result(const struct call *call, struct bytes result)
{
    const char *spool = variable_value(SPOOL_VARIABLE);
    if (call->client->take_result)
        call->client->take_result(call->client->result_context, result);
    else if (spool && call->attempt.connection->trusted)
        spool_add(spool, result);
}

static bool handle_message(struct call *call, struct message *message, struct bytes line)
{
    struct attempt *attempt = &call->attempt;
    bool stopping = cJSON_IsTrue(json_member(message->json, "stopping"));
    attempt->stopping |= stopping;
    if (stopping)
        return true;

    uint64_t id;
    if (!json_whole(json_member(message->json, "id"), &id))
        return reply_error(message->json, call->error);
    size_t index = id - attempt->first_id;
    if (id < attempt->first_id || index >= attempt->next || call->results[index])
        return true; /* a ping's reply, or an ask that its request's reply overtook */
    const cupj_request *request = call->requests[index];
    if (json_member(message->json, "ask"))
        return answer_ask(call, request, message);
    struct bytes result;
    if (message_raw_blob(message, json_member(message->json, "result"), &result)) {
        take_result(call, result);
        return true;
    }

    attempt->flying--;
    attempt->flying_bytes -= request->items.size;
    settle(call, index, result_from_reply(message, line));
    return report_progress(call);
}

static bool handle_input(struct call *call)
{
    while (!call->attempt.run_ask) {
        struct message message;
        struct bytes line;
        if (!connection_receive(call->attempt.connection, &message, &line, call->error))
            return false;
        if (!message.json)
            return true;
        bool handled = handle_message(call, &message, line);
        message_free(&message);
        if (!handled)
            return false;
    }
    return true;
}

static bool await_input(struct call *call)
{
    int64_t now = clock_ms();
    if (!may_go_on(call, now))
        return false;
    if (connection_await(call->attempt.connection, (int)least(call->deadline - now, TICK_MS),
                         call->patience_ms, call->error))
        return true;
    if (call->error->code == CODE_UNAVAILABLE)
        client_note_hang(call->client);
    return false;
}

enum ending {
    ENDING_DONE,
    ENDING_FAILED,
    ENDING_PAUSED, /* by an ask to run */
    ENDING_STALE,  /* the daemon had closed the connection while it was idle */
    ENDING_LOST
};

static enum ending await_replies(struct call *call)
{
    while (call->done < call->count) {
        if (call->attempt.run_ask)
            return ENDING_PAUSED;
        if (call->attempt.connection->ended)
            return ENDING_LOST;
        if (!await_input(call) || !handle_input(call) || !fill_window(call))
            return ENDING_FAILED;
    }
    return ENDING_DONE;
}

static enum ending converse(struct call *call, struct connection *connection)
{
    bool reused = connection->last_id > 0;
    call->attempt = (struct attempt){.connection = connection, .first_id = connection->last_id + 1};
    connection->last_id += call->count;
    if (call->prober && !connection->trusted)
        error_set(call->error, CODE_DENIED, "the daemon is not trusted with files");
    else if (fill_window(call))
        return reused && connection->refusing ? ENDING_STALE : await_replies(call);
    return ENDING_FAILED;
}

/* Waits out a full backlog, and for `absence_ms` a daemon that may be restarting. */
static struct connection *connect_patiently(struct call *call, int64_t absence_ms)
{
    struct error *error = call->error;
    for (int64_t waited = 0;;) {
        int64_t start = clock_ms();
        struct connection *connection = connection_open(call->client->named, error);
        if (connection) {
            call->client->on_private = connection->is_private;
            return connection;
        }
        if (error->code == CODE_BUSY && waited >= call->patience_ms) {
            error->code = CODE_UNAVAILABLE;
            client_note_hang(call->client);
        }
        bool may_pass =
            error->code == CODE_BUSY || (error->code == CODE_NO_DAEMON && waited < absence_ms);
        if (!may_pass || !may_go_on(call, clock_ms()))
            return NULL;
        clock_sleep(RECONNECT_EVERY_MS);
        waited += least(clock_ms() - start, 2L * TICK_MS);
    }
}

/* A second "stop" would stop the daemon's successor. */
static bool may_resend(const struct call *call)
{
    const char *op = call->count == 1 ? request_op(call->requests[0]) : NULL;
    return !op || strcmp(op, "stop") != 0;
}

void call_hang_up(struct call *call)
{
    connection_free(call->attempt.connection);
    call->attempt = (struct attempt){0};
}

static void end_attempt(struct call *call, enum ending ending)
{
    if (ending == ENDING_DONE)
        client_keep(call->client, call->attempt.connection);
    else
        connection_free(call->attempt.connection);
    call->attempt = (struct attempt){0};
    if (ending == ENDING_LOST) {
        error_set(call->error, CODE_UNAVAILABLE, "the daemon hung up without a reply");
        error_hint(call->error, "see the daemon's log");
    }
}

static enum ending attempt_until_answered(struct call *call)
{
    struct connection *connection = client_take(call->client);
    for (int losses = 0;; connection = NULL) {
        int64_t absence_ms = losses ? least(call->patience_ms, RECONNECT_FOR_MS) : 0;
        if (!connection && !(connection = connect_patiently(call, absence_ms)))
            return ENDING_FAILED;
        enum ending ending = converse(call, connection);
        if (ending != ENDING_PAUSED)
            end_attempt(call, ending);
        if (ending != ENDING_STALE &&
            (ending != ENDING_LOST || ++losses > MOST_RESENDS || !may_resend(call)))
            return ending;
    }
}

/* Whether the process will now compile what the daemon never hears of. */
static bool is_lost_to_export(const cupj_request *request, const cupj_result *result)
{
    const char *op = request ? request_op(request) : "";
    cupj_status status = cupj_result_status(result);
    return (!op || strcmp(op, "program") == 0) &&
           (status == CUPJ_NO_DAEMON || status == CUPJ_DENIED ||
            (status == CUPJ_UNAVAILABLE && !cupj_result_is_reply(result)));
}

/* The requests that are still unanswered get the call's error. */
static void settle_all(const struct call *call)
{
    for (size_t i = 0; i < call->count; i++) {
        if (!call->results[i])
            call->results[i] = result_from_error(call->error);
        else if (call->results[i] == NO_MEMORY)
            call->results[i] = NULL;
        if (is_lost_to_export(call->requests[i], call->results[i]) &&
            variable_value(SPOOL_VARIABLE))
            spool_spoil(variable_value(SPOOL_VARIABLE));
    }
}

struct call call_new(cupj_client *client, const cupj_request *const *requests,
                     cupj_result **results, size_t count, int timeout_ms, struct error *error)
{
    int64_t now = clock_ms();
    return (struct call){.client = client,
                         .requests = requests,
                         .results = results,
                         .count = count,
                         .deadline = timeout_ms < 0 ? INT64_MAX : now + timeout_ms,
                         .patience_ms = client ? client->patience_ms : 0,
                         .reported_at = now,
                         .error = error};
}

bool call_run(struct call *call)
{
    for (size_t i = 0; i < call->count; i++)
        if (!request_check(call->requests[i], call->error))
            settle(call, i, result_from_error(call->error));
    if (!call->client)
        error_no_memory(call->error);
    else if (client_is_backing_off(call->client))
        error_set(call->error, CODE_UNAVAILABLE, "the daemon hung a moment ago");
    else if (call->done < call->count && attempt_until_answered(call) == ENDING_PAUSED)
        return true;
    settle_all(call);
    return false;
}

bool call_send(struct call *call, struct buffer message)
{
    if (connection_is_ours(call->attempt.connection))
        return connection_send(call->attempt.connection, message, call->error);
    buffer_free(&message);
    return error_set(call->error, CODE_UNAVAILABLE,
                     "its connection was closed, or is another process's");
}

void call_resume(struct call *call, int timeout_ms)
{
    call->attempt.run_ask = 0;
    call->deadline = timeout_ms < 0 ? INT64_MAX : clock_ms() + timeout_ms;
    enum ending ending = handle_input(call) ? await_replies(call) : ENDING_FAILED;
    if (ending == ENDING_PAUSED)
        error_nonsense(call->error, "a second ask to run");
    /* A failure may be older than what was just sent, whose own would then reach the next call. */
    if (ending == ENDING_DONE &&
        (call->results[0] == NO_MEMORY || cupj_result_status(call->results[0]) != CUPJ_OK))
        ending = ENDING_FAILED;
    end_attempt(call, ending);
    settle_all(call);
}

cupj_status cupj_build_many(cupj_client *client, const cupj_request *const *requests, size_t count,
                            int timeout_ms, cupj_progress *progress, void *context,
                            cupj_result **results)
{
    char cwd[PATH_MAX];
    struct error error;
    for (size_t i = 0; i < count; i++)
        results[i] = NULL;
    struct call call = call_new(client, requests, results, count, timeout_ms, &error);
    call.cwd = folder_current(cwd);
    call.progress = progress;
    call.context = context;
    call_run(&call);
    if (client && client->record)
        record_append(client->record, requests, results, count, call.cwd);
    cupj_status status = CUPJ_OK;
    for (size_t i = 0; i < count && status == CUPJ_OK; i++)
        status = cupj_result_status(results[i]);
    return status;
}

cupj_status cupj_build(cupj_client *client, const cupj_request *request, int timeout_ms,
                       cupj_result **result)
{
    cupj_result *unwanted = NULL;
    cupj_status status =
        cupj_build_many(client, &request, 1, timeout_ms, NULL, NULL, result ? result : &unwanted);
    cupj_result_free(unwanted);
    return status;
}

cupj_status cupj_compile(cupj_client *client, const char *source, const char *arch,
                         cupj_result **result)
{
    cupj_request request = {0};
    cupj_add_source(&request, NULL, source);
    if (arch)
        cupj_add_arch(&request, arch);
    cupj_status status = cupj_build(client, &request, -1, result);
    buffer_free(&request.items);
    return status;
}

cupj_status cupj_call(cupj_client *client, const char *op, const char *field, const void *value,
                      size_t size, int timeout_ms, cupj_result **result)
{
    cupj_request request = {0};
    request_add(&request, ITEM_OP, "", bytes_of(op ? op : ""));
    if (field && value)
        request_add(&request, ITEM_BLOB, field, (struct bytes){value, size});
    else if (field)
        request_add(&request, ITEM_TRUE, field, bytes_of(""));
    cupj_status status = cupj_build(client, &request, timeout_ms, result);
    buffer_free(&request.items);
    return status;
}
