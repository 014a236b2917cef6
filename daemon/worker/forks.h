/* What a fork server does with a process of its own, be it a worker or a start-up test. */
#pragma once

#include <sys/types.h>

#include "daemon/base/list.h"

/* A sandbox lets a fork make no file in memory, so that its server knows all that it has. */
enum fork_file {
    FORK_PRINTED, /* for its standard output and error */
    FORK_SCRATCH, /* for NVRTC's work on a precompiled header */
    FORK_FILE_COUNT
};

struct fork {
    struct link link;
    pid_t pid; /* 0 in the child */
    int files[FORK_FILE_COUNT];

    /* Of a worker. */
    uint32_t worker;
    bool out_of_memory;
};

/* Those that have not been reaped. */
extern struct link forks;

/* fork(), but the child cannot speak for the server, and is killed when that ends. NULL on failure.
 */
struct fork *forks_start(void);
/* In the child: a descriptor, which stays this module's. */
int forks_own_file(enum fork_file which);
/* Like waitpid(). True if it has ended, and `fork` is then freed. `status` may be NULL. */
bool forks_reap(struct fork *fork, int *status, int flags);
/* True if its resident memory, its page tables and its files were more than that. */
bool forks_kill_if_over(const struct fork *fork, size_t bytes);

/* Spares a fresh fork its page faults. Left alone, a small compile takes some 3,000 as it writes to
 * what the fork server's NVRTC has used, and they add a third to its time. */

#define HUGE_PAGE_BYTES (2 * MIB)

/* For the fork server, before its first compile: the heap then keeps the size that a compile needs.
 */
void pages_keep_heap(void);
/* For a worker that waits for its job: copies the heap and NVRTC's variables now, and makes room
 * for the heap to grow. */
void pages_copy_ahead(void);
/* For the fork server: puts a copy of NVRTC's code and constants, in huge pages, in their place. A
 * fork inherits those, where it has to fault in a file's pages again. Returns the bytes copied. */
size_t pages_gather_code(void);
