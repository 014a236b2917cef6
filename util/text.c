#include "util/text.h"

#include <stdio.h>
#include <string.h>

size_t utf8_length(struct bytes text)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *at = (const uint8_t *)text.data;
    if (at[0] < 0x80)
        return 1;
    size_t length = at[0] >= 0xF8   ? 0
                    : at[0] >= 0xF0 ? 4
                    : at[0] >= 0xE0 ? 3
                    : at[0] >= 0xC0 ? 2
                                    : 0;
    if (length == 0 || length > text.size)
        return 0;
    uint32_t point = at[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xC0) != 0x80)
            return 0;
        point = point << 6 | (at[i] & 0x3FU);
    }
    bool surrogate = point >= 0xD800 && point <= 0xDFFF;
    return point < smallest[length] || point > 0x10FFFF || surrogate ? 0 : length;
}

bool utf8_valid(struct bytes text)
{
    for (size_t at = 0, length; at < text.size; at += length) {
        length = (uint8_t)text.data[at] < 0x80 ? 1 : utf8_length(bytes_after(text, at));
        if (!length)
            return false;
    }
    return true;
}

struct bytes text_without_bom(struct bytes text)
{
    return bytes_start_with(text, UTF8_BOM) ? bytes_after(text, strlen(UTF8_BOM)) : text;
}

struct bytes text_as_secret(struct bytes content)
{
    struct bytes text = text_without_bom(content);
    while (text.size && (text.data[text.size - 1] == '\n' || text.data[text.size - 1] == '\r'))
        text.size--;
    return text;
}

void text_mend_line_ends(char *text, size_t size)
{
    for (char *at = text, *end = text + size; size && (at = memchr(at, '\r', (size_t)(end - at)));
         at++)
        if (at + 1 == end || at[1] != '\n')
            *at = '\n';
}

void text_add_plain(struct buffer *out, struct bytes text, const char *kept)
{
    while (text.size) {
        size_t length = utf8_length(text);
        uint8_t first = (uint8_t)text.data[0];
        bool control = first < 0x20 || first == 0x7F ||
                       (length == 2 && first == 0xC2 && (uint8_t)text.data[1] < 0xA0);
        if (!length || (control && !(first && strchr(kept, first)))) {
            buffer_printf(out, "\\x%02x", first);
            length = 1;
        } else {
            buffer_add(out, text.data, length);
        }
        text = bytes_after(text, length);
    }
}

void text_copy_plain(char *out, size_t size, const char *text)
{
    struct buffer plain = {0};
    text_add_plain(&plain, bytes_of(text), "");
    snprintf(out, size, "%s", buffer_text(&plain));
    buffer_free(&plain);
}
