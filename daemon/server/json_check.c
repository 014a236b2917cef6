#include "daemon/server/json_check.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "util/text.h"

struct scanner {
    char *line;
    size_t size, at;
    size_t depth, values;
    bool has_nul;
    struct error *error;
};

static struct bytes rest(const struct scanner *scanner)
{
    return (struct bytes){scanner->line + scanner->at, scanner->size - scanner->at};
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

static bool refuse(struct scanner *scanner, const char *what)
{
    error_set(scanner->error, CODE_BAD_REQUEST, "%s at byte %zu of the line", what, scanner->at);
    return error_hint(scanner->error, "send UTF-8 JSON, with other bytes as {\"base64\":\"...\"}");
}

static bool skip_string(struct scanner *scanner)
{
    for (scanner->at++; scanner->at < scanner->size;) {
        uint8_t c = (uint8_t)scanner->line[scanner->at];
        size_t length = 1;
        if (c == '"') {
            scanner->at++;
            return true;
        }
        if (c == '\\') {
            length = escape_length(rest(scanner));
            if (!length)
                return refuse(scanner, "a bad escape");
            scanner->has_nul |= length == 6 && bytes_start_with(rest(scanner), "\\u0000");
        } else if (c >= 0x80) {
            length = utf8_length(rest(scanner));
            if (!length)
                return refuse(scanner, "invalid UTF-8");
        } else if (c < 0x20) {
            return refuse(scanner, "a control character that is not escaped");
        }
        scanner->at += length;
    }
    error_set(scanner->error, CODE_BAD_REQUEST, "invalid JSON: the line ends inside a string");
    return error_hint(scanner->error, "write a newline in a string as \\n");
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
static bool skip_token(struct scanner *scanner)
{
    char c = scanner->line[scanner->at];
    if (c == '"')
        return skip_string(scanner);
    if (c == '{' || c == '[') {
        scanner->at++;
        return ++scanner->depth <= LIMIT_NESTING ||
               error_limit(scanner->error, CODE_TOO_LARGE, "the JSON's depth", LIMIT_NESTING);
    }
    if (!is_scalar_byte(c))
        return refuse(scanner,
                      c == '\0' || (uint8_t)c >= 0xFE ? "UTF-16 or binary data" : "invalid JSON");
    while (scanner->at < scanner->size && is_scalar_byte(scanner->line[scanner->at]))
        scanner->at++;
    return true;
}

static bool scan(struct scanner *scanner, char id[JSON_ID_SIZE])
{
    bool after_id_word = false, at_id = false;
    while (scanner->at < scanner->size) {
        char c = scanner->line[scanner->at];
        if (c == ':') {
            scanner->values -= scanner->values > 0; /* that string was a key */
            at_id = after_id_word;
        } else if (c == '}' || c == ']') {
            scanner->depth -= scanner->depth > 0;
        } else if (c != ',' && c != ' ' && c != '\t' && c != '\r') {
            struct bytes token = rest(scanner);
            if (!skip_token(scanner))
                return false;
            token.size -= rest(scanner).size;
            if (++scanner->values > LIMIT_JSON_VALUES)
                return error_limit(scanner->error, CODE_TOO_LARGE, "the count of JSON values",
                                   LIMIT_JSON_VALUES);
            if (at_id && (token.size >= JSON_ID_SIZE || !is_id(token)))
                return error_set(scanner->error, CODE_BAD_REQUEST,
                                 "id must be a number or a string, of under %d bytes",
                                 JSON_ID_SIZE);
            if (at_id)
                *(char *)mempcpy(id, token.data, token.size) = '\0';
            at_id = false;
            after_id_word = scanner->depth == 1 && bytes_equal(token, bytes_of("\"id\""));
            continue;
        }
        scanner->at++;
    }
    return true;
}

static size_t replace_nuls(char *line, size_t size)
{
    char *out = line;
    for (size_t at = 0; at < size;) {
        if (bytes_start_with((struct bytes){line + at, size - at}, "\\u0000")) {
            out = mempcpy(out, JSON_NUL, 2);
            at += 6;
            continue;
        }
        if (line[at] == '\\')
            *out++ = line[at++];
        *out++ = line[at++];
    }
    return (size_t)(out - line);
}

bool json_check_line(char *line, size_t *size, char id[JSON_ID_SIZE], struct error *error)
{
    struct scanner scanner = {.line = line, .size = *size, .error = error};
    memcpy(id, "null", sizeof "null");
    if (bytes_start_with(rest(&scanner), UTF8_BOM))
        memset(line, ' ', strlen(UTF8_BOM));
    if (!scan(&scanner, id))
        return false;
    if (scanner.has_nul)
        *size = replace_nuls(line, *size);
    return true;
}

struct bytes json_restore_nuls(char *string)
{
    char *out = strchr(string, JSON_NUL[0]);
    if (!out)
        return bytes_of(string);
    for (const char *in = out; *in; in++) {
        bool nul = *in == JSON_NUL[0];
        *out++ = (char)(nul ? '\0' : *in);
        in += nul;
    }
    *out = '\0';
    return (struct bytes){string, (size_t)(out - string)};
}
