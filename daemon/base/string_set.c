#include "daemon/base/string_set.h"

#include <search.h>
#include <string.h>

#include "daemon/base/memory.h"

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
