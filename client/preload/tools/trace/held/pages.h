/* Spares a program its page faults. No call changes what it computes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* In a fork: takes its own copy of each page that it still shares with its parent. */
void pages_copy_heap(void);
/* Has the program take new memory in huge pages. */
void pages_use_huge(void);
/* Follows each mmap(), from which gcc's and cicc's allocators take their memory. */
void pages_mapped(void *start, size_t size, int flags);
/* With true in a held process, and false in its forks. A write to a huge page that they shared
 * would break it up. */
void pages_keep_small(bool wanted);
