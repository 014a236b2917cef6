/* A set of strings that others own. */
#pragma once

#include <stdbool.h>

/* Zero is empty. */
struct string_set {
    void *root;
};

/* False if the set had it already. */
bool string_set_add(struct string_set *set, const char *text);
bool string_set_has(const struct string_set *set, const char *text);
void string_set_free(struct string_set *set);
