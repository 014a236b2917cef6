/* The memory that NVRTC's front end works in while it makes or uses a precompiled header. The
 * header is a copy of it. */
#pragma once

#include "proto/buffer.h"

/* A file that NVRTC will map as that memory; or -1. */
int pch_heap_open(void);
/* Call it as NVRTC sets out to write the header. It adds to a name set each name that the
 * preprocessor has looked up, also one that it pasted together or only tested. The start-up test
 * checks that. It may add others. */
void pch_heap_list_names(struct buffer *names);
