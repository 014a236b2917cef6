#include "proto/shows.h"

#include <string.h>

/* `text` in characters of `width` bytes: as it lies in a cubin, or as PTX lists its numbers. */
static struct buffer spell(struct bytes text, size_t width, bool listed)
{
    struct buffer spelled = {0};
    for (size_t i = 0; i + width <= text.size * width; i++) {
        uint8_t byte = i % width ? 0 : (uint8_t)text.data[i / width];
        if (listed)
            buffer_printf(&spelled, i ? ", %u" : "%u", byte);
        else
            buffer_add_char(&spelled, (char)byte);
    }
    return spelled;
}

bool code_shows(struct bytes code, struct bytes text)
{
    bool found = false;
    for (size_t width = 1; width <= sizeof(wchar_t) && code.size && !found; width *= 2) {
        for (int listed = 0; listed < 2 && !found; listed++) {
            struct buffer spelled = spell(text, width, listed);
            found = spelled.failed ||
                    memmem(code.data, code.size, buffer_bytes(&spelled).data, spelled.size);
            buffer_free(&spelled);
        }
    }
    return found;
}
