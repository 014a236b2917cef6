/* Spares a fresh fork its page faults. Left alone, a small compile takes some 3,000 as it writes to
 * what the fork server's NVRTC has used, and they add a third to its time. */
#pragma once

#include <stddef.h>

#include "proto/protocol.h"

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
