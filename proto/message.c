#include "proto/message.h"

#include <string.h>

#include "util/text.h"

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

static void add_escape(struct buffer *out, uint8_t c)
{
    if (c == '\n')
        buffer_add_text(out, "\\n");
    else if (c == '"' || c == '\\')
        buffer_add(out, (char[]){'\\', (char)c}, 2);
    else
        buffer_add(
            out,
            (char[]){'\\', 'u', '0', '0', "0123456789abcdef"[c >> 4], "0123456789abcdef"[c & 15]},
            6);
}

static void add_quoted(struct buffer *out, struct bytes text)
{
    size_t copied = 0;
    buffer_add_char(out, '"');
    for (size_t at = 0; at < text.size;) {
        uint8_t c = (uint8_t)text.data[at];
        size_t length =
            c < 0x80 ? c >= 0x20 && c != '"' && c != '\\' : utf8_length(bytes_after(text, at));
        if (length) {
            at += length;
            continue;
        }
        buffer_add(out, text.data + copied, at - copied);
        add_escape(out, c);
        copied = ++at;
    }
    buffer_add_bytes(out, bytes_after(text, copied));
    buffer_add_char(out, '"');
}

static struct buffer *begin_value(struct writer *writer, const char *key)
{
    struct buffer *line = &writer->line;
    if (line->size && line->data[line->size - 1] != '{' && line->data[line->size - 1] != '[')
        buffer_add_char(line, ',');
    if (key) {
        add_quoted(line, bytes_of(key));
        buffer_add_char(line, ':');
    }
    return line;
}

void writer_open(struct writer *writer, const char *key, char bracket)
{
    buffer_add_char(begin_value(writer, key), bracket);
}

void writer_close(struct writer *writer, char bracket)
{
    buffer_add_char(&writer->line, bracket);
}

void writer_string(struct writer *writer, const char *key, struct bytes text)
{
    add_quoted(begin_value(writer, key), text);
}

void writer_text(struct writer *writer, const char *key, const char *text)
{
    writer_string(writer, key, bytes_of(text));
}

void writer_number(struct writer *writer, const char *key, uint64_t number)
{
    buffer_add_decimal(begin_value(writer, key), number);
}

void writer_fraction(struct writer *writer, const char *key, uint64_t thousandths)
{
    char digits[] = ".000";
    writer_number(writer, key, thousandths / 1000);
    for (int i = 3; i > 0; i--, thousandths /= 10)
        digits[i] = (char)('0' + thousandths % 10);
    buffer_add_text(&writer->line, digits);
}

void writer_bool(struct writer *writer, const char *key, bool value)
{
    buffer_add_text(begin_value(writer, key), value ? "true" : "false");
}

void writer_json(struct writer *writer, const char *key, struct bytes json)
{
    buffer_add_bytes(begin_value(writer, key), json);
}

void writer_blob(struct writer *writer, const char *key, struct bytes blob)
{
    writer_json(writer, key, bytes_of("{\"bytes\":"));
    buffer_add_decimal(&writer->line, blob.size);
    writer_close(writer, '}');
    buffer_add(&writer->blobs, &blob, sizeof blob);
    writer->blob_size += blob.size;
}

void writer_exact(struct writer *writer, const char *key, struct bytes text)
{
    if (utf8_valid(text))
        writer_string(writer, key, text);
    else
        writer_blob(writer, key, text);
}

struct buffer writer_finish(struct writer *writer)
{
    buffer_add_text(&writer->line, "}\n");
    buffer_reserve(&writer->line, writer->blob_size);
    const struct bytes *blobs = (const struct bytes *)writer->blobs.data;
    for (size_t i = 0; i < writer->blobs.size / sizeof *blobs; i++)
        buffer_add_bytes(&writer->line, blobs[i]);
    writer->line.failed |= writer->blobs.failed;
    buffer_free(&writer->blobs);
    return buffer_move(&writer->line);
}
