#include "daemon/base/strings.h"

#include <string.h>

void strings_add(struct strings *strings, struct arena *arena, const char *text)
{
    if (strings->count == strings->capacity) {
        strings->capacity = strings->capacity * 2 + 8;
        const char **items = arena_take(arena, strings->capacity * sizeof *items);
        if (strings->count)
            memcpy(items, strings->items, strings->count * sizeof *items);
        strings->items = items;
    }
    strings->items[strings->count++] = text;
}

bool strings_have(const struct strings *strings, const char *text)
{
    for (size_t i = 0; i < strings->count; i++)
        if (strcmp(strings->items[i], text) == 0)
            return true;
    return false;
}

const char *strings_lacking(const struct strings *strings, const struct strings *wanted)
{
    for (size_t i = 0; i < wanted->count && strings != wanted; i++)
        if (!strings_have(strings, wanted->items[i]))
            return wanted->items[i];
    return NULL;
}
