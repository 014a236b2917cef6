#include "client/programs/conversation.h"

#include <stdlib.h>

#include "client/base/clock.h"
#include "proto/writer.h"

/* A daemon answers a ping at any time, so this much silence is a hang. */
#define PATIENCE_MS 3000
#define REQUEST_ID 1

static bool connect_patiently(struct conversation *conversation, struct error *error)
{
    const char *named = secure_getenv("CUPJ_SOCKET");
    for (int64_t deadline = clock_ms() + PATIENCE_MS; clock_ms() < deadline;) {
        conversation->connection = connection_open(named && *named ? named : NULL, error);
        if (conversation->connection || error->code != CODE_BUSY)
            return conversation->connection;
    }
    conversation->daemon_hung = true;
    return false;
}

bool conversation_begin(struct conversation *conversation, const struct command *command,
                        struct error *error)
{
    if (!connect_patiently(conversation, error))
        return false;
    if (!conversation->connection->peer.trusted)
        return error_set(error, CODE_DENIED, "the daemon is not trusted with files");
    struct writer writer = {0};
    writer_open(&writer, NULL, '{');
    writer_number(&writer, "id", REQUEST_ID);
    writer_text(&writer, "op", "program");
    writer_text(&writer, "program", program_words[command->invocation->program]);
    writer_text(&writer, "name", command->source);
    writer_bool(&writer, "raw", true);
    writer_blob(&writer, "command", buffer_bytes(&command->key));
    writer_blob(&writer, "source", buffer_bytes(&command->text));
    return connection_send(conversation->connection, writer_finish(&writer), error);
}

bool conversation_next(struct conversation *conversation, struct message *message,
                       struct error *error)
{
    struct connection *connection = conversation->connection;
    for (struct bytes line; connection_receive(connection, message, &line, error);) {
        const cJSON *json = message->json;
        if (cJSON_IsFalse(json_member(json, "ok"))) {
            error_set(error, CODE_UNAVAILABLE, "the daemon says: %s",
                      json_text(json_member(json, "error"), "message"));
            message_free(message);
            return false;
        }
        if (json_number(json, "id") == REQUEST_ID)
            return true;
        if (json) {
            message_free(message);
        } else if (connection->ended) {
            return error_set(error, CODE_UNAVAILABLE, "the daemon hung up without a reply");
        } else if (!connection_await(connection, TICK_MS, PATIENCE_MS, error)) {
            conversation->daemon_hung = error->code == CODE_UNAVAILABLE;
            return false;
        }
    }
    return false;
}

void conversation_end(struct conversation *conversation)
{
    connection_free(conversation->connection);
    conversation->connection = NULL;
}

static struct writer begin_progress(uint64_t ask, enum progress_state state)
{
    struct writer writer = {0};
    writer_open(&writer, NULL, '{');
    writer_text(&writer, "op", "progress");
    writer_number(&writer, "ask", ask);
    writer_text(&writer, "state", progress_words[state]);
    return writer;
}

bool conversation_say_running(struct conversation *conversation, uint64_t ask, struct error *error)
{
    struct writer writer = begin_progress(ask, PROGRESS_RUNNING);
    return connection_send(conversation->connection, writer_finish(&writer), error);
}

bool conversation_say_not_kept(struct conversation *conversation, uint64_t ask, const char *reason,
                               struct error *error)
{
    struct writer writer = begin_progress(ask, PROGRESS_NOT_KEPT);
    writer_text(&writer, "reason", reason);
    return connection_send(conversation->connection, writer_finish(&writer), error);
}

bool conversation_say_done(struct conversation *conversation, uint64_t ask,
                           const struct findings *findings, const struct run *run,
                           struct error *error)
{
    struct writer writer = begin_progress(ask, PROGRESS_DONE);
    writer_number(&writer, "wall_us", run->wall_us);
    writer_number(&writer, "cpu_us", run->cpu_us);
    writer_bool(&writer, "tied", findings->ties);
    writer_blob(&writer, "paths", buffer_bytes(&findings->paths));
    writer_blob(&writer, "stamps", buffer_bytes(&findings->answer.stamps));
    writer_open(&writer, "outputs", '{');
    for (size_t i = 0; i < PROGRAM_OUTPUT_COUNT; i++)
        writer_blob(&writer, program_output_words[i], buffer_bytes(&findings->outputs[i]));
    writer_close(&writer, '}');
    return connection_send(conversation->connection, writer_finish(&writer), error);
}
