#include "daemon/worker/pch_heap.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/job/name_set.h"
#include "daemon/worker/files.h"

static struct {
    int fd;
    /* What NVRTC has reserved for it. No block has yet been laid over the part from `fresh` on. */
    char *fresh, *limit;
    char *start, *end; /* of the blocks of the file */
    bool has_gaps;
} heap = {.fd = -1};

int pch_heap_open(void)
{
    heap.start = heap.end = NULL;
    heap.has_gaps = false;
    if (heap.fresh)
        madvise(heap.fresh, (size_t)(heap.limit - heap.fresh), MADV_HUGEPAGE);
    return heap.fd = memfd_create("cupj-scratch", MFD_CLOEXEC);
}

void pch_heap_forget(void)
{
    heap.fd = -1;
}

static void note_block(char *start, size_t size)
{
    heap.has_gaps |= heap.end && start != heap.end;
    heap.start = heap.start ? heap.start : start;
    heap.end = start + size;
}

/* NVRTC maps the empty file privately, 64 KiB at a time. Fresh memory is the same as that, and can
 * have huge pages. */
INTERPOSED void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    char *start = address;
    bool is_block = fd >= 0 && fd == heap.fd, is_plain = protection == (PROT_READ | PROT_WRITE);
    bool is_fresh = start && start >= heap.fresh && start + size <= heap.limit;
    if (!(is_block && is_fresh && is_plain && flags == (MAP_PRIVATE | MAP_FIXED)))
        start = (char *)syscall(SYS_mmap, address, size, protection, flags, fd, offset);
    if (start == MAP_FAILED)
        return start;
    if (size == PCH_HEAP_BYTES && is_plain && flags & MAP_ANONYMOUS && flags & MAP_FIXED) {
        heap.fresh = start;
        heap.limit = start + size;
    } else if (start < heap.limit && start + size > heap.fresh) {
        heap.fresh = start + size < heap.limit ? start + size : heap.limit;
    }
    if (is_block)
        note_block(start, size);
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
