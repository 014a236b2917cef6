#include "daemon/job/name_set.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/memory.h"

void name_set_add(struct buffer *set, struct bytes name)
{
    buffer_add(set, &(uint64_t){bytes_checksum(name)}, sizeof(uint64_t));
    if (set->failed)
        memory_exhausted();
}

/* A set that came in a frame is not aligned. */
static int compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint64_t));
}

void name_set_sort(struct buffer *set)
{
    if (set->size)
        qsort(set->data, set->size / sizeof(uint64_t), sizeof(uint64_t), compare);
}

bool name_set_has(struct bytes set, struct bytes name)
{
    uint64_t hash = bytes_checksum(name);
    return set.size && bsearch(&hash, set.data, set.size / sizeof hash, sizeof hash, compare);
}
