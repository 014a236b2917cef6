#include "daemon/worker/pch_heap.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/job/name_set.h"
#include "daemon/worker/files.h"
#include "daemon/worker/forks.h"
#include "daemon/worker/pages.h"

/* For a smaller header, a thread does not pay. */
#define LARGE_HEADER_BYTES (32 * MIB)

static struct {
    int fd;
    char *base;        /* of what NVRTC has reserved for it; or NULL */
    char *fresh;       /* nothing has been laid over the part from here on */
    char *start, *end; /* of the scratch file's blocks */
    bool has_gaps;
} heap = {.fd = -1};

int pch_heap_open(void)
{
    heap.start = heap.end = NULL;
    heap.has_gaps = false;
    if (heap.base)
        madvise(heap.base, PCH_HEAP_BYTES, MADV_HUGEPAGE);
    /* NVRTC only sets its length, so it is as good as new. */
    int scratch = forks_own_file(FORK_SCRATCH);
    return heap.fd = lseek(scratch, 0, SEEK_SET) == 0 ? dup(scratch) : -1;
}

/* It changes no byte, and works from the end, towards the thread that fills the heap. */
static void *fault_in(void *end)
{
    for (char *page = end; page >= heap.base; page -= HUGE_PAGE_BYTES)
        __atomic_fetch_or((volatile char *)page, 0, __ATOMIC_RELAXED);
    return NULL;
}

void pch_heap_expect(size_t size)
{
    pthread_t thread;
    if (heap.base && size >= LARGE_HEADER_BYTES && size < PCH_HEAP_BYTES &&
        madvise(heap.base, PCH_HEAP_BYTES, MADV_HUGEPAGE) == 0 &&
        pthread_create(&thread, NULL, fault_in, heap.base + size) == 0)
        pthread_detach(thread);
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

/* NVRTC fills the heap with private mappings of 64 KiB, of the empty scratch file or of a header. A
 * copy is the same as those, and can lie in huge pages. NVRTC writes to most of a header's pages,
 * so they would be copied anyway, one fault at a time. */
static bool copy_in(char *start, size_t size, int fd, off_t offset)
{
    if (fd == heap.fd && start >= heap.fresh)
        return true;
    return pread(fd, start, size, offset) == (ssize_t)size;
}

INTERPOSED void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    char *start = address;
    bool is_plain = protection == (PROT_READ | PROT_WRITE) &&
                    (flags & ~MAP_ANONYMOUS) == (MAP_PRIVATE | MAP_FIXED);
    bool is_inside = heap.base && start >= heap.base && start + size <= heap.base + PCH_HEAP_BYTES;
    if (!is_plain || !is_inside || fd < 0 || !copy_in(start, size, fd, offset))
        start = (char *)syscall(SYS_mmap, address, size, protection, flags, fd, offset);
    if (start == MAP_FAILED)
        return start;
    if (is_plain && flags & MAP_ANONYMOUS && size == PCH_HEAP_BYTES)
        heap.base = heap.fresh = start;
    else if (is_inside && start + size > heap.fresh)
        heap.fresh = start + size;
    if (fd >= 0 && fd == heap.fd)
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
