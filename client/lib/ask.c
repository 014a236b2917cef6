#include "client/lib/ask.h"

#include <string.h>

#include "proto/writer.h"

bool ask_decode(const struct message *message, struct ask *ask, struct error *error)
{
    const cJSON *json = message->json;
    *ask = (struct ask){.needed = UINT64_MAX,
                        .wants_contents = strcmp(json_text(json, "want"), "contents") == 0,
                        .wants_folders = cJSON_IsTrue(json_member(json, "folders"))};
    json_whole(json_member(json, "needed"), &ask->needed);
    if (!json_whole(json_member(json, "ask"), &ask->number) ||
        !message_raw_blob(message, json_member(json, "paths"), &ask->paths) ||
        (ask->paths.size && ask->paths.data[ask->paths.size - 1] != '\0'))
        return error_nonsense(error, "a malformed ask");
    return true;
}

struct buffer answer_encode(const struct answer *answer, const struct ask *ask)
{
    struct writer writer = {0};
    writer_open(&writer, NULL, '{');
    writer_text(&writer, "op", "answer");
    writer_number(&writer, "ask", ask->number);
    writer_blob(&writer, "stamps", buffer_bytes(&answer->stamps));
    if (ask->wants_contents)
        writer_blob(&writer, "contents", buffer_bytes(&answer->contents));
    struct buffer message = writer_finish(&writer);
    message.failed |= answer->stamps.failed || answer->contents.failed;
    return message;
}

void answer_free(struct answer *answer)
{
    buffer_free(&answer->stamps);
    buffer_free(&answer->contents);
}
