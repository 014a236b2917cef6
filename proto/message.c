#include "proto/message.h"

#include <string.h>

cJSON *json_member(const cJSON *object, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

const char *json_text(const cJSON *object, const char *key)
{
    const char *text = cJSON_GetStringValue(json_member(object, key));
    return text ? text : "";
}

double json_number(const cJSON *object, const char *key)
{
    const cJSON *item = json_member(object, key);
    return cJSON_IsNumber(item) ? item->valuedouble : 0;
}

bool json_whole(const cJSON *item, uint64_t *number)
{
    if (!cJSON_IsNumber(item) || !(item->valuedouble >= 0 && item->valuedouble <= 0x1p53) ||
        (double)(uint64_t)item->valuedouble != item->valuedouble)
        return false;
    *number = (uint64_t)item->valuedouble;
    return true;
}

static bool raw_blob_size(const cJSON *item, uint64_t *size)
{
    const cJSON *only = item ? item->child : NULL;
    return only && !only->next && only->string && strcmp(only->string, "bytes") == 0 &&
           json_whole(only, size);
}

/* Blobs follow in the order of the line. Each one's offset is kept in its object's number slot,
 * which cJSON leaves unused. */
static void place_blobs(cJSON *parent, size_t *total)
{
    for (cJSON *item = parent->child; item; item = item->next) {
        uint64_t size;
        if (raw_blob_size(item, &size)) {
            item->valuedouble = (double)*total;
            *total = *total + size < SIZE_MAX / 2 ? *total + size : SIZE_MAX / 2;
        } else {
            place_blobs(item, total);
        }
    }
}

bool message_parse(struct message *message, struct bytes line, struct error *error)
{
    const char *end = line.data;
    cJSON *json = cJSON_ParseWithLengthOpts(line.data, line.size, &end, false);
    size_t at = (size_t)(end - line.data);
    while (json && at < line.size && line.data[at] && strchr(" \t\r", line.data[at]))
        at++;
    if (!json || !cJSON_IsObject(json) || at < line.size) {
        if (json && at == line.size)
            error_set(error, CODE_BAD_REQUEST, "the message is JSON, but not an object");
        else
            error_set(error, CODE_BAD_REQUEST, "invalid JSON at byte %zu of the line", at);
        cJSON_Delete(json);
        return error_hint(error, "send each message as one JSON object on one line");
    }
    *message = (struct message){.json = json};
    place_blobs(json, &message->blob_size);
    return true;
}

void message_free(struct message *message)
{
    cJSON_Delete(message->json);
    message->json = NULL;
}

bool message_raw_blob(const struct message *message, const cJSON *item, struct bytes *blob)
{
    uint64_t size;
    if (!raw_blob_size(item, &size))
        return false;
    *blob = size ? (struct bytes){message->blobs + (size_t)item->valuedouble, size} : bytes_of("");
    return true;
}
