#include "util/lexer.h"

#include <string.h>

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* NVRTC takes $ and UTF-8 in names. */
static bool is_in_word(char c)
{
    return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' ||
           c == '$' || (unsigned char)c > 127;
}

static char char_at(struct bytes text, size_t at)
{
    return at < text.size ? text.data[at] : '\0';
}

struct bytes after_blanks(struct bytes text)
{
    while (bytes_start_with(text, " ") || bytes_start_with(text, "\t"))
        text = bytes_after(text, 1);
    return text;
}

struct bytes word_at(struct bytes text)
{
    size_t size = 0;
    while (!is_digit(char_at(text, 0)) && is_in_word(char_at(text, size)))
        size++;
    return (struct bytes){text.data, size};
}

struct bytes next_word(struct bytes *text)
{
    size_t start = 0;
    while (start < text->size && !is_in_word(text->data[start]))
        start++;
    size_t end = start;
    while (is_in_word(char_at(*text, end)))
        end++;
    struct bytes word = {text->data + start, end - start};
    *text = bytes_after(*text, end);
    return word;
}

static bool is_doubtful(struct bytes text, size_t at)
{
    char c = text.data[at], next = char_at(text, at + 1);
    if (c == '\\') {
        size_t end = at + 1;
        while (is_one_of(char_at(text, end), " \t\f\v"))
            end++;
        return is_one_of(char_at(text, end), "\r\n") &&
               (end > at + 1 || (at && is_one_of(text.data[at - 1], "*/")));
    }
    /* NVRTC takes the byte 0xFF for the end of the file. */
    return !c || c == '\xFF' || (c == '\r' && next != '\n') ||
           (c == '?' && next == '?' && is_one_of(char_at(text, at + 2), "=/'()<>!-"));
}

struct lexer lexer_new(struct bytes source)
{
    size_t size = 0;
    while (size < source.size && !is_doubtful(source, size))
        size++;
    return (struct lexer){{source.data, size}, 1, source.data};
}

static struct bytes take(struct lexer *lexer, size_t size)
{
    struct bytes taken = {lexer->rest.data, size};
    for (size_t i = 0; i < size; i++)
        lexer->line += taken.data[i] == '\n';
    lexer->rest = (struct bytes){taken.data + size, lexer->rest.size - size};
    return taken;
}

/* Up to the first newline that no backslash comes before; 0 if there is none. */
static size_t line_size(struct bytes text)
{
    for (size_t at = 1; at < text.size; at++) {
        size_t last = at > 1 && text.data[at - 1] == '\r' ? at - 2 : at - 1;
        if (text.data[at] == '\n' && text.data[last] != '\\')
            return at;
    }
    return 0;
}

static size_t blank_size(struct bytes text)
{
    if (bytes_start_with(text, "//"))
        return line_size(text);
    if (!bytes_start_with(text, "/*"))
        return is_one_of(char_at(text, 0), " \t\r");
    const char *end = memmem(text.data + 2, text.size - 2, "*/", 2);
    /* One with a second opening in it draws a warning, and so cannot be left out. */
    if (!end || memmem(text.data + 2, (size_t)(end - text.data) - 1, "/*", 2))
        return 0;
    return (size_t)(end - text.data) + 2;
}

bool lexer_end_line(struct lexer *lexer)
{
    while (take(lexer, blank_size(lexer->rest)).size)
        continue;
    if (!bytes_start_with(lexer->rest, "\n"))
        return false;
    take(lexer, 1);
    lexer->line_start = lexer->rest.data;
    return true;
}

bool lexer_is_at(struct lexer *lexer, const char *text)
{
    while (lexer_end_line(lexer))
        continue;
    return bytes_start_with(lexer->rest, text);
}

static size_t literal_size(struct bytes text)
{
    for (size_t at = 1; at < text.size && !is_one_of(text.data[at], "\r\n"); at++) {
        if (text.data[at] == text.data[0])
            return at + 1;
        at += text.data[at] == '\\' && !is_one_of(char_at(text, at + 1), "\r\n");
    }
    return 0;
}

static size_t token_size(struct bytes text)
{
    size_t size = word_at(text).size;
    char c = char_at(text, 0);
    if (size)
        return text.data[size - 1] == 'R' && char_at(text, size) == '"' ? 0 : size;
    if (is_digit(c)) {
        /* A quote in a number is a separator from C++14 on, and before that it is an error. */
        while (is_in_word(char_at(text, size)) || is_one_of(char_at(text, size), ".'"))
            size++;
        return size;
    }
    if (c == '"' || c == '\'')
        return literal_size(text);
    /* Comments that could not be skipped, and digraphs. */
    static const char *const unread[] = {"/*", "//", "<%", "%>", "%:"};
    for (size_t i = 0; i < COUNT(unread); i++)
        if (bytes_start_with(text, unread[i]))
            return 0;
    return c > ' ' && c != '\\';
}

struct bytes lexer_token(struct lexer *lexer)
{
    lexer_is_at(lexer, "");
    return take(lexer, token_size(lexer->rest));
}

/* Quotes are not heeded, so it may see a comment where there is none, but it misses none. */
static bool ends_in_comment(struct bytes line)
{
    bool open = false;
    for (size_t at = 0; at + 1 < line.size; at++) {
        if (line.data[at] == '/' && line.data[at + 1] == '*') {
            open = true;
            at++;
        } else if (line.data[at] == '*' && line.data[at + 1] == '/') {
            open = false;
        }
    }
    return open;
}

struct bytes lexer_line(struct lexer *lexer)
{
    struct bytes line = {lexer->rest.data, line_size(lexer->rest)};
    if (!line.size || ends_in_comment(line) || bytes_contain(line, "R\""))
        return bytes_of("");
    line = take(lexer, line.size + 1);
    lexer->line_start = lexer->rest.data;
    return line;
}
