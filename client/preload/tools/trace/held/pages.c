#include "client/preload/tools/trace/held/pages.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "proto/protocol.h"
#include "util/buffer.h"

/* Newer than the oldest headers that cupj is built with. */
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif
#define HUGE_PAGE (2 * MIB)
#define HEAP_BYTES (128 * MIB)

/* As one huge page if Linux can do that, which also speeds up its later use. */
static void copy_pages(volatile char *start)
{
    unsigned char is_present[HUGE_PAGE / (4 * KIB)];
    size_t page = (size_t)getpagesize();
    if (madvise((void *)(uintptr_t)start, HUGE_PAGE, MADV_COLLAPSE) == 0 ||
        mincore((void *)(uintptr_t)start, HUGE_PAGE, is_present) != 0)
        return;
    for (size_t i = 0; i < HUGE_PAGE / page; i++)
        if (is_present[i] & 1)
            start[i * page] = start[i * page];
}

void pages_copy_heap(void)
{
    struct buffer maps = {0};
    buffer_read_file(&maps, "/proc/self/maps", LIMIT_FILE_BYTES);
    buffer_text(&maps);
    for (char *rest = maps.data, *line; (line = strsep(&rest, "\n")) && *line;) {
        uintptr_t at = strtoul(line, &line, 16), end = strtoul(line + 1, &line, 16);
        bool is_heap = text_starts_with(line, " rw-p 00000000 00:00 0 ");
        if (is_heap)
            madvise((void *)at, end - at, MADV_HUGEPAGE);
        for (at += -at % HUGE_PAGE; is_heap && at + HUGE_PAGE <= end; at += HUGE_PAGE)
            copy_pages((char *)at);
    }
    buffer_free(&maps);
}

static bool uses_huge;

void pages_mapped(void *start, size_t size, int flags)
{
    if (uses_huge && start != MAP_FAILED && flags & MAP_ANONYMOUS && size >= HUGE_PAGE)
        madvise(start, size, MADV_HUGEPAGE);
}

void pages_use_huge(void)
{
    uses_huge = true;
    mallopt(M_TOP_PAD, HEAP_BYTES);
    mallopt(M_MMAP_THRESHOLD, HEAP_BYTES / 4);
    char *start = sbrk(0);
    void *volatile block = malloc(MIB);
    free(block);
    madvise(start, (size_t)((char *)sbrk(0) - start), MADV_HUGEPAGE);
}

void pages_keep_small(bool wanted)
{
    static bool was_disabled; /* by the job */
    if (wanted)
        was_disabled = prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) != 0;
    if (!was_disabled)
        prctl(PR_SET_THP_DISABLE, wanted, 0, 0, 0);
}
