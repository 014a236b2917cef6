#include "daemon/image/ptx.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "util/text.h"

static size_t length_through(struct bytes text, size_t from, const char *end)
{
    const char *found = memmem(text.data + from, text.size - from, end, strlen(end));
    return found ? (size_t)(found - text.data) + strlen(end) : text.size;
}

static bool is_word_byte(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '$' || c == '%' || c == '.';
}

/* The length of the comment, string, word or single other byte that `text` starts with. */
static size_t piece_length(struct bytes text)
{
    size_t length = input_ptx_comment(text);
    if (length)
        return length;
    if (text.data[0] == '"')
        return length_through(text, 1, "\"");
    while (length < text.size && is_word_byte(text.data[length]))
        length++;
    return length ? length : 1;
}

/* Empty at the end. */
static struct bytes next_token(struct bytes *text)
{
    while (text->size) {
        struct bytes piece = {text->data, piece_length(*text)};
        *text = bytes_after(*text, piece.size);
        if (!isspace((unsigned char)piece.data[0]) && !input_ptx_comment(piece))
            return piece;
    }
    return *text;
}

static bool next_is(struct bytes *text, const char *word)
{
    return bytes_equal(next_token(text), bytes_of(word));
}

/* The next token as a short C string. */
static const char *next_word(struct bytes *text, char word[32])
{
    struct bytes token = next_token(text);
    snprintf(word, 32, "%.*s", (int)(token.size < 31 ? token.size : 31), token.data);
    return word;
}

bool ptx_describe(struct bytes text, struct code_unit *unit)
{
    char word[32];
    struct arch version; /* 8.7 has the shape of an architecture */
    text = text_without_bom(text);
    if (!next_is(&text, ".version"))
        return false;
    if (arch_parse(next_word(&text, word), &version))
        unit->version = version.number / 10 * 100 + version.number % 10;
    if (next_is(&text, ".target"))
        arch_parse(next_word(&text, word), &unit->arch);
    unit->arch.virtual = true;
    return true;
}

struct kernels ptx_kernels(struct bytes text, struct arena *arena)
{
    struct strings names = {0};
    while (text.size)
        if (next_is(&text, ".entry"))
            strings_add(&names, arena, arena_text(arena, next_token(&text)));
    struct kernels kernels = {arena_zeroed(arena, names.count, sizeof(struct kernel)), names.count};
    for (size_t i = 0; i < names.count; i++)
        kernels.items[i].name = names.items[i];
    return kernels;
}

void ptx_tame_comments(char *text, size_t size)
{
    for (size_t at = 0; at < size;) {
        struct bytes rest = {text + at, size - at};
        bool comment = input_ptx_comment(rest) > 0;
        size_t end = at + piece_length(rest);
        for (; comment && at < end; at++)
            if ((unsigned char)text[at] > 127)
                text[at] = '?';
        at = end;
    }
}

void ptx_blank_opening_markers(char *text, size_t size)
{
    for (size_t at = 0; at < size;) {
        size_t comment = input_ptx_comment((struct bytes){text + at, size - at});
        if (!comment && !isspace((unsigned char)text[at]))
            return;
        if (text[at] == '#')
            memset(text + at, ' ', comment);
        at += comment ? comment : 1;
    }
}
