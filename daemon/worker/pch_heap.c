#include "daemon/worker/pch_heap.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/job/name_set.h"
#include "daemon/worker/files.h"

static struct {
    int fd;
    char *start, *end;
    bool has_gaps;
} heap = {.fd = -1};

int pch_heap_open(void)
{
    heap.start = heap.end = NULL;
    heap.has_gaps = false;
    return heap.fd = memfd_create("cupj-scratch", MFD_CLOEXEC);
}

static void note(char *start, size_t size)
{
    heap.has_gaps |= heap.end && start != heap.end;
    heap.start = heap.start ? heap.start : start;
    heap.end = start + size;
}

INTERPOSED void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    void *start = (void *)syscall(SYS_mmap, address, size, protection, flags, fd, offset);
    if (fd >= 0 && fd == heap.fd && start != MAP_FAILED)
        note(start, size);
    return start;
}

/* The symbol table has a record for each name, whether it means anything or not. In it lie a
 * pointer to the name and then the name's length. */
void pch_heap_list_names(struct buffer *names)
{
    if (!heap.start || heap.has_gaps)
        return;
    uintptr_t start = (uintptr_t)heap.start, size = (uintptr_t)(heap.end - heap.start);
    const uintptr_t *last = (const uintptr_t *)heap.end - 1;
    for (const uintptr_t *word = (const uintptr_t *)heap.start; word < last; word++) {
        uintptr_t at = word[0] - start, length = word[1];
        if (length - 1 < LONGEST_NAME && at < size && length < size - at &&
            strnlen(heap.start + at, length + 1) == length)
            name_set_add(names, (struct bytes){heap.start + at, length});
    }
    name_set_sort(names);
}
