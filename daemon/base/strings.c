#include "daemon/base/strings.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "util/lexer.h"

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

void strings_add_all(struct strings *strings, struct arena *arena, const struct strings *more)
{
    for (size_t i = 0; i < more->count; i++)
        strings_add(strings, arena, more->items[i]);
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

static int compare(const void *a, const void *b)
{
    return strcmp(a, b);
}

bool string_set_has(const struct string_set *set, const char *text)
{
    return tfind(text, &set->root, compare) != NULL;
}

bool string_set_add(struct string_set *set, const char *text)
{
    if (string_set_has(set, text))
        return false;
    if (!tsearch(text, &set->root, compare))
        memory_exhausted();
    return true;
}

static void leave_to_owner(void *text)
{
    (void)text;
}

void string_set_free(struct string_set *set)
{
    tdestroy(set->root, leave_to_owner);
    set->root = NULL;
}

void name_set_add(struct buffer *set, struct bytes name)
{
    buffer_add(set, &(uint64_t){bytes_checksum(name)}, sizeof(uint64_t));
    if (set->failed)
        memory_exhausted();
}

/* A set that came in a frame is not aligned. */
static int by_hash(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint64_t));
}

void name_set_sort(struct buffer *set)
{
    if (set->size)
        qsort(set->data, set->size / sizeof(uint64_t), sizeof(uint64_t), by_hash);
}

bool name_set_has(struct bytes set, struct bytes name)
{
    uint64_t hash = bytes_checksum(name);
    return set.size && bsearch(&hash, set.data, set.size / sizeof hash, sizeof hash, by_hash);
}

void name_set_add_words(struct buffer *set, struct bytes text)
{
    for (struct bytes word; (word = next_word(&text)).size;)
        name_set_add(set, word);
}
