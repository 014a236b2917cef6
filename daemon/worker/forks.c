#include "daemon/worker/forks.h"

#include <limits.h>
#include <link.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/memory.h"
#include "daemon/job/frames.h"

struct link forks = {&forks, &forks};
static struct fork *self; /* NULL in the server */

static void forget(struct fork *fork)
{
    for (size_t i = 0; i < FORK_FILE_COUNT; i++)
        descriptor_close(&fork->files[i]);
    list_remove(&fork->link);
    free(fork);
}

static void become(struct fork *new, pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _Exit(1);
    close(FORK_SERVER_SOCKET);
    self = new;
    LIST_EACH (other, struct fork, link, &forks)
        if (other != self)
            forget(other);
}

struct fork *forks_start(void)
{
    struct fork *new = NEW(struct fork);
    list_append(&forks, &new->link);
    bool has_files = true;
    for (size_t i = 0; i < FORK_FILE_COUNT; i++)
        has_files &= (new->files[i] = memfd_create("cupj-worker", MFD_CLOEXEC)) >= 0;
    pid_t parent = getpid();
    if (!has_files || (new->pid = fork()) < 0) {
        forget(new);
        return NULL;
    }
    if (new->pid == 0)
        become(new, parent);
    return new;
}

int forks_own_file(enum fork_file which)
{
    return self ? self->files[which] : -1;
}

bool forks_reap(struct fork *fork, int *status, int flags)
{
    if (waitpid(fork->pid, status, flags) == 0)
        return false;
    forget(fork);
    return true;
}

static size_t figure(const char *status, const char *label)
{
    const char *line = strstr(status, label);
    return line ? strtoull(line + strlen(label), NULL, 10) * KIB : 0;
}

static size_t bytes_in_files(const struct fork *fork)
{
    size_t bytes = 0;
    struct stat status;
    for (size_t i = 0; i < FORK_FILE_COUNT; i++)
        bytes += fstat(fork->files[i], &status) == 0 ? (size_t)status.st_blocks * 512 : 0;
    return bytes;
}

bool forks_kill_if_over(const struct fork *fork, size_t bytes)
{
    char path[64];
    struct buffer status = {0};
    snprintf(path, sizeof path, "/proc/%d/status", fork->pid);
    bool known = buffer_read_file(&status, path, MIB);
    const char *text = buffer_text(&status);
    bool over = figure(text, "\nVmRSS:") + figure(text, "\nVmPTE:") + bytes_in_files(fork) > bytes;
    /* Once the first thread has ended, the others' memory does not show. */
    if (over || (known && !figure(text, "\nVmSize:")))
        kill(fork->pid, SIGKILL);
    buffer_free(&status);
    return over;
}

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

/* Address space only. Parsing CUB takes most of it. */
#define HEAP_ROOM_BYTES (256 * MIB)
#define LARGEST_IN_HEAP (32 * MIB)

void pages_keep_heap(void)
{
    mallopt(M_TRIM_THRESHOLD, INT_MAX);
    mallopt(M_MMAP_THRESHOLD, LARGEST_IN_HEAP);
}

/* Before Linux 5.14 this fails, and the pages are copied as they are written. */
static void copy(uintptr_t start, uintptr_t end)
{
    start -= start % (uintptr_t)getpagesize();
    madvise((void *)start, end - start, MADV_POPULATE_WRITE);
}

static bool is_nvrtc(const struct dl_phdr_info *object)
{
    return strstr(basename(object->dlpi_name), "libnvrtc");
}

static int copy_variables(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size, (void)context;
    uintptr_t fixed_end = 0; /* what only the loader writes comes first */
    for (size_t i = object->dlpi_phnum; i-- > 0 && is_nvrtc(object);) {
        const Elf64_Phdr *segment = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type == PT_GNU_RELRO)
            fixed_end = end;
        else if (segment->p_type == PT_LOAD && segment->p_flags & PF_W && end > fixed_end)
            copy(start > fixed_end ? start : fixed_end, end);
    }
    return 0;
}

static uintptr_t heap_start;

__attribute__((constructor)) static void find_heap(void)
{
    heap_start = (uintptr_t)sbrk(0);
}

/* A compile that outgrows the heap then takes one fault for 2 MiB, and not for 4 KiB. Under
 * `ulimit -v`, the room is better kept for the compile's other needs. */
static void grow_heap_in_huge_pages(void)
{
    struct rlimit addresses;
    if (getrlimit(RLIMIT_AS, &addresses) != 0 || addresses.rlim_cur != RLIM_INFINITY)
        return;
    uintptr_t end = (uintptr_t)sbrk(0) & -(uintptr_t)getpagesize();
    mallopt(M_TOP_PAD, HEAP_ROOM_BYTES);
    void *volatile block = malloc(LARGEST_IN_HEAP - MIB);
    free(block);
    mallopt(M_TOP_PAD, MIB);
    madvise((void *)end, (uintptr_t)sbrk(0) - end, MADV_HUGEPAGE);
}

void pages_copy_ahead(void)
{
    copy(heap_start, (uintptr_t)sbrk(0));
    dl_iterate_phdr(copy_variables, NULL);
    grow_heap_in_huge_pages();
}

/* The advice is taken also where huge pages are off. Only in one does a write to the first byte
 * bring in the last. */
static bool gets_huge_pages(char *start, size_t size)
{
    unsigned char is_resident;
    if (madvise(start, size, MADV_HUGEPAGE) != 0)
        return false;
    *(volatile char *)start = 0;
    return mincore(start + HUGE_PAGE_BYTES - getpagesize(), 1, &is_resident) == 0 &&
           is_resident & 1;
}

/* The ends that fill no huge page stay as they are, and so does all if code may not be written. */
static size_t move_to_huge_pages(uintptr_t start, uintptr_t end, int protection)
{
    start += -start % HUGE_PAGE_BYTES;
    size_t size = end > start ? (end - start) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES : 0;
    char *room = mmap(NULL, size + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return 0;
    char *huge = room + -(uintptr_t)room % HUGE_PAGE_BYTES;
    bool moved = size && gets_huge_pages(huge, size) &&
                 mprotect(memcpy(huge, (void *)start, size), size, protection) == 0 &&
                 mremap(huge, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != MAP_FAILED;
    munmap(room, size + HUGE_PAGE_BYTES);
    return moved ? size : 0;
}

static int move_code(struct dl_phdr_info *object, size_t size, void *moved)
{
    (void)size;
    for (size_t i = 0; i < object->dlpi_phnum && is_nvrtc(object); i++) {
        const Elf64_Phdr *segment = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        int protection = PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0);
        if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_W)) == PF_R)
            *(size_t *)moved += move_to_huge_pages(start, start + segment->p_memsz, protection);
    }
    return 0;
}

size_t pages_gather_code(void)
{
    size_t moved = 0;
    dl_iterate_phdr(move_code, &moved);
    return moved;
}
