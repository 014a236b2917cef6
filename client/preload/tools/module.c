#include "client/preload/tools/module.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LIST_OPENING ".b8 "

/* As zlib's crc32(). */
static uint32_t add_to_crc(uint32_t crc, const char *text)
{
    for (crc = ~crc; *text; text++) {
        crc ^= (uint8_t)*text;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

size_t module_spell(const char *real_source, char out[MODULE_SIZE])
{
    const char *name = basename(real_source);
    size_t length = (size_t)snprintf(out, MODULE_SIZE, "_%08x_%zu_%s_", add_to_crc(0, real_source),
                                     strlen(name), name);
    for (; *out; out++)
        *out = isalnum((uint8_t)*out) ? *out : '_';
    return length;
}

void module_spell_time(time_t written, const char *real_cwd, char *out)
{
    char moment[64] = "";
    ctime_r(&written, moment);
    snprintf(out, MODULE_CRC_DIGITS + 1, "%08x", add_to_crc(add_to_crc(0, moment), real_cwd));
}

bool module_is_timed(struct bytes last_part)
{
    char start[MODULE_CRC_DIGITS + 3] = "";
    memcpy(start, last_part.data,
           last_part.size < MODULE_CRC_DIGITS + 2 ? 0 : MODULE_CRC_DIGITS + 2);
    return strspn(start, "0123456789abcdef") == MODULE_CRC_DIGITS &&
           start[MODULE_CRC_DIGITS] == '_' && isdigit((uint8_t)start[MODULE_CRC_DIGITS + 1]);
}

/* Past blanks and markers, which gcc puts between the tokens of a system header's macro. */
static const char *next_token(const char *at)
{
    while (isspace((uint8_t)*at))
        at = text_starts_with(at, "\n# ") ? strchrnul(at + 1, '\n') : at + 1;
    return at;
}

/* Whether the text goes on like `pattern`, in which a '"' stands for a string. */
static bool has_tokens(const char *at, const char *pattern)
{
    for (; *pattern; pattern++, at++) {
        if (*(at = next_token(at)) != *pattern)
            return false;
        while (*pattern == '"' && *++at != '"')
            if (!*at || (*at == '\\' && !*++at))
                return false;
    }
    return true;
}

/* The line of the last marker before `at`, with its newline; or nothing. */
static struct bytes marker_before(const char *text, const char *at)
{
    while ((at = memrchr(text, '\n', (size_t)(at - text))))
        if (text_starts_with(at, "\n# "))
            return (struct bytes){at + 1, strcspn(at + 1, "\n") + 1};
    return bytes_of("");
}

/* In a default argument, even an assert() gives its caller's file. But that is only passed on as a
 * string, which then shows whole in the code. */
bool text_has_path_builtin(const char *text, struct buffer *asserts)
{
    static const char call[] = "__assert_fail(\",__builtin_FILE(),";
    size_t unexplained = 0;
    for (const char *at = text; (at = strstr(at, "__builtin_FILE")); at++)
        unexplained++;
    for (const char *at = text; unexplained && (at = strstr(at, "__assert_fail")); at++) {
        struct bytes marker = has_tokens(at, call) ? marker_before(text, at) : bytes_of("");
        buffer_add_bytes(asserts, marker);
        unexplained -= marker.size > 0;
    }
    return unexplained || asserts->failed || strstr(text, "__builtin_source_location");
}

bool code_is_ptx(struct bytes code)
{
    return bytes_start_with(code, "//") && bytes_contain(code, "\n.version ") &&
           code.data[code.size - 1] == '\n';
}

/* Appends the listed bytes to `out`. Given `bytes`, it appends the PTX with those in their place.
 */
static void take_listed(struct bytes ptx, const char *bytes, struct buffer *out)
{
    while (ptx.size) {
        struct bytes line = bytes_take_line(&ptx);
        const char *at = line.data, *end = line.data + line.size;
        bool lists = bytes_start_with(line, LIST_OPENING);
        for (const char *before = LIST_OPENING; lists && at < end; before = ",") {
            char *after;
            const char *digits = at + strlen(before);
            unsigned long number = strtoul(digits, &after, 10);
            if (!text_starts_with(at, before) || !isdigit((uint8_t)*digits) || number > UINT8_MAX)
                break;
            if (bytes)
                buffer_printf(out, "%s%u", before, (uint8_t)*bytes++);
            else
                buffer_add_char(out, (char)number);
            at = after;
        }
        if (bytes)
            buffer_printf(out, "%.*s\n", (int)(end - at), at);
    }
}

void code_add_listed(struct buffer *code)
{
    struct buffer listed = {0};
    buffer_text(code);
    if (code_is_ptx(buffer_bytes(code)) && !code->failed)
        take_listed(buffer_bytes(code), NULL, &listed);
    buffer_add_bytes(code, buffer_bytes(&listed));
    code->failed |= listed.failed;
    buffer_free(&listed);
}

static void replace(struct buffer *text, const char *old, const char *new)
{
    size_t size = strlen(old);
    for (char *at = text->data;
         at && (at = memmem(at, (size_t)(text->data + text->size - at), old, size)); at += size)
        memcpy(at, new, size);
}

void module_replace(struct buffer *output, const char *old, const char *new)
{
    replace(output, old, new);
    if (!code_is_ptx(buffer_bytes(output)))
        return;
    struct buffer listed = {0}, ptx = buffer_move(output);
    buffer_text(&ptx);
    take_listed(buffer_bytes(&ptx), NULL, &listed);
    replace(&listed, old, new);
    if (!listed.failed && !ptx.failed)
        take_listed(buffer_bytes(&ptx), buffer_text(&listed), output);
    output->failed |= listed.failed || ptx.failed;
    buffer_free(&listed);
    buffer_free(&ptx);
}
