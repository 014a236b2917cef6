#include "daemon/worker/shows.h"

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
    return memory_take(&spelled);
}

static bool has(struct bytes output, const struct buffer *spelled)
{
    return output.size && memmem(output.data, output.size, spelled->data, spelled->size);
}

bool outcome_shows(const struct outcome *outcome, struct bytes text)
{
    bool found = false;
    for (size_t width = 1; width <= sizeof(wchar_t) && !found; width *= 2) {
        for (int listed = 0; listed < 2; listed++) {
            struct buffer spelled = spell(text, width, listed);
            for (size_t i = 0; i < OUTPUT_COUNT; i++)
                found = found || has(outcome->outputs[i], &spelled);
            for (size_t i = 0; i < outcome->named_count; i++)
                found = found || has(outcome->named[i].data, &spelled);
            buffer_free(&spelled);
        }
    }
    return found;
}
