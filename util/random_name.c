#include "util/random_name.h"

#include <ctype.h>
#include <string.h>

bool path_is_plain(struct bytes path)
{
    for (size_t i = 0; i < path.size; i++)
        if (!isalnum((uint8_t)path.data[i]) && !strchr("_-+./", path.data[i]))
            return false;
    return true;
}

bool name_is_random(struct bytes name, struct bytes folder, bool is_temporary)
{
    const char *slash = memrchr(folder.data, '/', folder.size);
    struct bytes last = bytes_after(folder, slash ? (size_t)(slash - folder.data) + 1 : 0);
    return name.size >= SHORTEST_RANDOM_NAME && path_is_plain(name) &&
           (is_temporary || bytes_start_with(name, "tmp") || bytes_equal(last, bytes_of("tmp")));
}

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
