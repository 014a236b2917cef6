/* The memory that NVRTC's front end works in while it makes or uses a precompiled header. The
 * header is a copy of it. */
#pragma once

#include "proto/protocol.h"
#include "util/buffer.h"

/* Address space only. The precompiled header of all of CUB takes a quarter of it. */
#define PCH_HEAP_BYTES GIB

/* A file that NVRTC will map as that memory; or -1. */
int pch_heap_open(void);
/* NVRTC is about to load a header of this size. Another core can clear the pages for it meanwhile.
 */
void pch_heap_expect(size_t size);
/* NVRTC has closed its file, and its number may come to mean another. */
void pch_heap_forget(void);
/* Call it as NVRTC sets out to write the header. It adds to a name set each name that the
 * preprocessor has looked up, also one that it pasted together or only tested. The start-up test
 * checks that. It may add others. */
void pch_heap_list_names(struct buffer *names);
