#include "daemon/step/preamble.h"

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

/* Whether the directive ends where its line does, and means the same on any line of any file. */
static bool stands_alone(struct bytes line)
{
    const char *open = NULL;
    for (const char *at = line.data; at + 1 < line.data + line.size; at++) {
        if (at[0] == '/' && at[1] == '*')
            open = at++;
        else if (at[0] == '*' && at[1] == '/')
            open = NULL;
    }
    return !open && !bytes_contain(line, "R\"") && !bytes_contain(line, "__LINE__") &&
           !bytes_contain(line, "_FILE__");
}

enum directive {
    INCLUDE,
    IF,
    IFDEF,
    IFNDEF,
    ENDIF
};

/* -1 for one that a precompiled header does not carry over, such as #pragma or #line. */
static int directive_of(struct bytes line, struct arena *arena)
{
    static word_list words = {"include", "if",   "ifdef",  "ifndef", "endif",
                              "else",    "elif", "define", "undef",  NULL};
    struct bytes word = skip_any(bytes_after(line, 1), " \t");
    word.size -= skip_any(word, "abcdefghijklmnopqrstuvwxyz_").size;
    return word_find(words, arena_text(arena, word));
}

struct preamble preamble_of(struct bytes source, struct arena *arena)
{
    struct preamble preamble = {0};
    source.size = source.size < MOST_BYTES ? source.size : MOST_BYTES;
    char *text = arena_zeroed(arena, source.size + 1, 1);
    size_t size = 0, depth = 0;
    for (bool included = false; bytes_start_with(source = skip_comments(source), "#");) {
        struct bytes line = logical_line(source);
        int directive = directive_of(line, arena);
        if (directive < 0 || !stands_alone(line) || (directive == ENDIF && !depth))
            break;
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
