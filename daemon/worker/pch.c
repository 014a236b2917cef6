#include "daemon/worker/pch.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/base/strings.h"
#include "daemon/worker/forks.h"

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
    if (fd >= 0 && fd == heap.fd) {
        heap.has_gaps |= heap.end && start != heap.end;
        heap.start = heap.start ? heap.start : start;
        heap.end = start + size;
    }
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

/* It follows a compile's first warning. Unless diagnostics are brief, an empty line follows it. */
#define REMARK "Remark: The warnings can be suppressed with \"-diag-suppress <warning-number>\"\n"
#define WARNING ": warning"

static const char *find(struct bytes text, const char *wanted)
{
    return text.size ? memmem(text.data, text.size, wanted, strlen(wanted)) : NULL;
}

static const char *note_of(const struct work *work, const char *verb)
{
    return arena_printf(work->job->arena, "\"%s\": %s precompiled header file \"" FILES_PCH "\"\n",
                        work->job->parts[0].name, verb);
}

bool pch_log_keep_opening(struct work *work)
{
    const char *note = find(buffer_bytes(&work->log), note_of(work, "creating"));
    if (note)
        work->log.size = (size_t)(note - work->log.data);
    return note;
}

/* These are known to come for each place that deserves them: unused, set but not used, and the two
 * for what is deprecated. */
static bool comes_for_each_place(const char *warning)
{
    static const char *const numbers[] = {" #177-", " #550-", " #1215-", " #1444-"};
    for (size_t i = 0; i < COUNT(numbers); i++)
        if (text_starts_with(warning + strlen(WARNING), numbers[i]))
            return true;
    return false;
}

/* NVRTC gives some warnings once for a compile, and some once for a place in a template. A
 * precompiled header does not record which it has given. */
static bool may_repeat(const char *log, struct bytes opening)
{
    for (const char *at = log; opening.size && (at = strstr(at, WARNING)); at++) {
        const char *start = at, *end = at + 1 + strcspn(at + 1, ":");
        while (comes_for_each_place(at) && start > log && start[-1] != '\n')
            start--;
        if (memmem(opening.data, opening.size, start, (size_t)(end - start)))
            return true;
    }
    return false;
}

bool pch_log_restore(struct work *work, struct bytes opening)
{
    const char *note = note_of(work, "using"), *at = find(buffer_bytes(&work->log), note);
    if (!at)
        return false;
    struct buffer old = buffer_move(&work->log);
    struct bytes rest = bytes_after(buffer_bytes(&old), (size_t)(at - old.data) + strlen(note));
    /* With the remark before the note, the rest has none, and so the opening needs it. */
    const char *early = find((struct bytes){old.data, (size_t)(at - old.data)}, REMARK),
               *remark = find(opening, REMARK) ? find(rest, REMARK) : NULL;
    bool sure = !(early && !find(opening, REMARK)) &&
                !may_repeat(arena_text(work->job->arena, rest), opening);
    buffer_add_bytes(&work->log, opening);
    if (remark) {
        buffer_add(&work->log, rest.data, (size_t)(remark - rest.data));
        size_t size = strlen(REMARK) + (find(opening, REMARK "\n") != NULL);
        rest = bytes_after(rest, (size_t)(remark - rest.data) + size);
    }
    buffer_add_bytes(&work->log, rest);
    buffer_free(&old);
    return sure;
}
