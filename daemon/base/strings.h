/* Lists and sets of strings. */
#pragma once

#include "daemon/base/memory.h"

/* A growing list of strings that others own, in an arena. Zero is empty. */
struct strings {
    const char **items;
    size_t count, capacity;
};

void strings_add(struct strings *strings, struct arena *arena, const char *text);
void strings_add_all(struct strings *strings, struct arena *arena, const struct strings *more);
bool strings_have(const struct strings *strings, const char *text);
/* One of `wanted` that `strings` does not have, or NULL. */
const char *strings_lacking(const struct strings *strings, const struct strings *wanted);

/* A set of strings that others own. Zero is empty. */
struct string_set {
    void *root;
};

/* False if the set had it already. */
bool string_set_add(struct string_set *set, const char *text);
bool string_set_has(const struct string_set *set, const char *text);
void string_set_free(struct string_set *set);

/* A set of names, as their sorted hashes. It may claim a name that it lacks, but that is all. */

enum {
    LONGEST_NAME = 255 /* that a worker lists for a precompiled header */
};

void name_set_add(struct buffer *set, struct bytes name);
/* Each identifier and number in the text, even in a comment or a literal. */
void name_set_add_words(struct buffer *set, struct bytes text);
/* Call it after adding and before asking. */
void name_set_sort(struct buffer *set);
bool name_set_has(struct bytes set, struct bytes name);
