#include "proto/guard.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "proto/text.h"

struct guard {
    char *line;
    size_t size, at;
    size_t depth, values;
    bool has_nul;
    struct error *error;
};

static struct bytes rest(const struct guard *guard)
{
    return (struct bytes){guard->line + guard->at, guard->size - guard->at};
}

/* The code unit of a \uXXXX at the start of `text`, or -1. */
static long code_unit(struct bytes text)
{
    char digits[5] = "";
    if (text.size >= 6 && bytes_start_with(text, "\\u"))
        memcpy(digits, text.data + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

/* 0 for a bad escape, which half a surrogate pair is too. */
static size_t escape_length(struct bytes text)
{
    enum {
        HIGH_SURROGATE = 0xD800 >> 10,
        LOW_SURROGATE = 0xDC00 >> 10
    };
    if (text.size >= 2 && text.data[1] && strchr("\"\\/bfnrt", text.data[1]))
        return 2;
    long unit = code_unit(text);
    if (unit / 1024 == HIGH_SURROGATE)
        return code_unit(bytes_after(text, 6)) / 1024 == LOW_SURROGATE ? 12 : 0;
    return unit < 0 || unit / 1024 == LOW_SURROGATE ? 0 : 6;
}

static bool refuse(struct guard *guard, const char *what)
{
    error_set(guard->error, CODE_BAD_REQUEST, "%s at byte %zu of the line", what, guard->at);
    return error_hint(guard->error, "send UTF-8 JSON, with other bytes as {\"base64\":\"...\"}");
}

static bool skip_string(struct guard *guard)
{
    for (guard->at++; guard->at < guard->size;) {
        uint8_t c = (uint8_t)guard->line[guard->at];
        size_t length = 1;
        if (c == '"') {
            guard->at++;
            return true;
        }
        if (c == '\\') {
            length = escape_length(rest(guard));
            if (!length)
                return refuse(guard, "a bad escape");
            guard->has_nul |= length == 6 && bytes_start_with(rest(guard), "\\u0000");
        } else if (c >= 0x80) {
            length = utf8_length(rest(guard));
            if (!length)
                return refuse(guard, "invalid UTF-8");
        } else if (c < 0x20) {
            return refuse(guard, "a control character that is not escaped");
        }
        guard->at += length;
    }
    error_set(guard->error, CODE_BAD_REQUEST, "invalid JSON: the line ends inside a string");
    return error_hint(guard->error, "write a newline in a string as \\n");
}

static bool is_scalar_byte(char c)
{
    return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '-' ||
           c == '+' || c == '.';
}

static size_t skip_digits(struct bytes *text)
{
    size_t count = 0;
    while (count < text->size && isdigit((uint8_t)text->data[count]))
        count++;
    *text = bytes_after(*text, count);
    return count;
}

static bool skip_one_of(struct bytes *text, const char *set)
{
    if (!text->size || !strchr(set, text->data[0]))
        return false;
    *text = bytes_after(*text, 1);
    return true;
}

/* The id goes back out as it came, so it must be JSON by the book. cJSON also takes 01 and 1. */
static bool is_id(struct bytes token)
{
    if (token.data[0] == '"' || bytes_equal(token, bytes_of("null")))
        return true;
    skip_one_of(&token, "-");
    if (!skip_one_of(&token, "0") && !skip_digits(&token))
        return false;
    if (skip_one_of(&token, ".") && !skip_digits(&token))
        return false;
    if (skip_one_of(&token, "eE")) {
        skip_one_of(&token, "+-");
        return skip_digits(&token) && token.size == 0;
    }
    return token.size == 0;
}

/* Moves past one string, number, word or opening bracket. */
static bool skip_token(struct guard *guard)
{
    char c = guard->line[guard->at];
    if (c == '"')
        return skip_string(guard);
    if (c == '{' || c == '[') {
        guard->at++;
        return ++guard->depth <= LIMIT_NESTING ||
               error_limit(guard->error, CODE_TOO_LARGE, "the JSON's depth", LIMIT_NESTING);
    }
    if (!is_scalar_byte(c))
        return refuse(guard,
                      c == '\0' || (uint8_t)c >= 0xFE ? "UTF-16 or binary data" : "invalid JSON");
    while (guard->at < guard->size && is_scalar_byte(guard->line[guard->at]))
        guard->at++;
    return true;
}

static bool scan(struct guard *guard, char id[GUARD_ID_SIZE])
{
    bool after_id_word = false, at_id = false;
    while (guard->at < guard->size) {
        char c = guard->line[guard->at];
        if (c == ':') {
            guard->values -= guard->values > 0; /* that string was a key */
            at_id = after_id_word;
        } else if (c == '}' || c == ']') {
            guard->depth -= guard->depth > 0;
        } else if (c != ',' && c != ' ' && c != '\t' && c != '\r') {
            struct bytes token = rest(guard);
            if (!skip_token(guard))
                return false;
            token.size -= rest(guard).size;
            if (++guard->values > LIMIT_JSON_VALUES)
                return error_limit(guard->error, CODE_TOO_LARGE, "the count of JSON values",
                                   LIMIT_JSON_VALUES);
            if (at_id && (token.size >= GUARD_ID_SIZE || !is_id(token)))
                return error_set(guard->error, CODE_BAD_REQUEST,
                                 "id must be a number or a string, of under %d bytes",
                                 GUARD_ID_SIZE);
            if (at_id)
                *(char *)mempcpy(id, token.data, token.size) = '\0';
            at_id = false;
            after_id_word = guard->depth == 1 && bytes_equal(token, bytes_of("\"id\""));
            continue;
        }
        guard->at++;
    }
    return true;
}

static size_t replace_nuls(char *line, size_t size)
{
    char *out = line;
    for (size_t at = 0; at < size;) {
        if (bytes_start_with((struct bytes){line + at, size - at}, "\\u0000")) {
            out = mempcpy(out, GUARD_NUL, 2);
            at += 6;
            continue;
        }
        if (line[at] == '\\')
            *out++ = line[at++];
        *out++ = line[at++];
    }
    return (size_t)(out - line);
}

bool guard_line(char *line, size_t *size, char id[GUARD_ID_SIZE], struct error *error)
{
    struct guard guard = {.line = line, .size = *size, .error = error};
    memcpy(id, "null", sizeof "null");
    if (bytes_start_with(rest(&guard), UTF8_BOM))
        memset(line, ' ', strlen(UTF8_BOM));
    if (!scan(&guard, id))
        return false;
    if (guard.has_nul)
        *size = replace_nuls(line, *size);
    return true;
}

struct bytes guard_restore(char *string)
{
    char *out = strchr(string, GUARD_NUL[0]);
    if (!out)
        return bytes_of(string);
    for (const char *in = out; *in; in++) {
        bool nul = *in == GUARD_NUL[0];
        *out++ = (char)(nul ? '\0' : *in);
        in += nul;
    }
    *out = '\0';
    return (struct bytes){string, (size_t)(out - string)};
}
