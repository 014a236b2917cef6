#include "daemon/nvrtc/preamble.h"

#include <string.h>

#include "proto/protocol.h"

/* Nobody's list of headers is longer, and the scan runs on the loop. */
#define MOST_BYTES (64 * KIB)

static struct bytes skip_any(struct bytes text, const char *set)
{
    while (text.size && text.data[0] && strchr(set, text.data[0]))
        text = bytes_after(text, 1);
    return text;
}

/* The line with its newline, and with those that a backslash joins to it. Empty if it has no end.
 */
static struct bytes logical_line(struct bytes text)
{
    for (const char *end = text.data;
         (end = memchr(end, '\n', text.size - (size_t)(end - text.data))); end++) {
        const char *last = end;
        while (last > text.data && (last[-1] == '\r' || last[-1] == ' ' || last[-1] == '\t'))
            last--;
        if (last == text.data || last[-1] != '\\')
            return (struct bytes){text.data, (size_t)(end - text.data) + 1};
    }
    return bytes_of("");
}

static struct bytes skip_comments(struct bytes text)
{
    for (size_t size = 1; size; text = bytes_after(text, size)) {
        text = skip_any(text, " \t\r\n");
        const char *end =
            bytes_start_with(text, "/*") ? memmem(text.data + 2, text.size - 2, "*/", 2) : NULL;
        size = end                            ? (size_t)(end - text.data) + 2
               : bytes_start_with(text, "//") ? logical_line(text).size
                                              : 0;
    }
    return text;
}

/* Whether the directive ends where its line does. */
static bool stands_alone(struct bytes line)
{
    const char *open = NULL;
    for (const char *at = line.data; at + 1 < line.data + line.size; at++) {
        if (at[0] == '/' && at[1] == '*')
            open = at++;
        else if (at[0] == '*' && at[1] == '/')
            open = NULL;
    }
    return !open && !bytes_contain(line, "R\"");
}

enum directive {
    INCLUDE,
    IF,
    IFDEF,
    IFNDEF,
    ENDIF,
    ELIF
};

/* -1 for one that a precompiled header does not carry over: #pragma, #line, or an #include of a
 * macro, which could be the source's own name. */
static int directive_of(struct bytes line, struct arena *arena)
{
    static word_list words = {"include", "if",   "ifdef",  "ifndef", "endif",
                              "elif",    "else", "define", "undef",  NULL};
    struct bytes word = skip_any(bytes_after(line, 1), " \t");
    struct bytes rest = skip_any(word, "abcdefghijklmnopqrstuvwxyz_");
    word.size -= rest.size;
    rest = skip_any(rest, " \t");
    int directive = word_find(words, arena_text(arena, word));
    bool literal = bytes_start_with(rest, "<") || bytes_start_with(rest, "\"");
    return directive == INCLUDE && !literal ? -1 : directive;
}

static size_t count_lines(const char *from, const char *to)
{
    size_t lines = 0;
    while (from < to)
        lines += *from++ == '\n';
    return lines;
}

struct preamble preamble_of(struct bytes source, struct arena *arena)
{
    struct preamble preamble = {0};
    source.size = source.size < MOST_BYTES ? source.size : MOST_BYTES;
    char *text = arena_zeroed(arena, source.size + 1, 1);
    const char *copied = source.data;
    size_t size = 0, depth = 0, dropped_lines = 0;
    for (bool included = false; bytes_start_with(source = skip_comments(source), "#");) {
        struct bytes line = logical_line(source);
        int directive = directive_of(line, arena);
        if (directive < 0 || !stands_alone(line) || (directive == ENDIF && !depth))
            break;
        /* Any macro in a condition may come to __LINE__, so a condition stays on its line. */
        dropped_lines += count_lines(copied, line.data);
        for (; dropped_lines && (directive == IF || directive == ELIF); dropped_lines--)
            text[size++] = '\n';
        copied = line.data + line.size;
        memcpy(text + size, line.data, line.size);
        size += line.size;
        source = bytes_after(source, line.size);
        depth += directive == IF || directive == IFDEF || directive == IFNDEF;
        depth -= directive == ENDIF;
        included |= directive == INCLUDE;
        if (included && !depth) {
            preamble.stop_count -= preamble.stop_count == MOST_STOPS;
            preamble.stops[preamble.stop_count++] = preamble.text.size = size;
            included = false;
        }
    }
    preamble.text.data = text;
    return preamble;
}
