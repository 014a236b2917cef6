/* A worker's part in making and using a precompiled header. */
#pragma once

#include "daemon/worker/headers.h"
#include "daemon/worker/work.h"
#include "proto/protocol.h"
#include "util/buffer.h"

/* The name under which NVRTC finds the work's precompiled header. */
#define FILES_PCH VIRTUAL_ROOT "header.pch"

/* The memory that NVRTC's front end works in while it makes or uses a precompiled header. The
 * header is a copy of it. */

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

/* Makes the log of a compile with a precompiled header the same as that of a plain one.
 *
 * NVRTC notes in the log where it wrote or read the header. What its maker logged before that note
 * is what a plain compile logs up to the same place. */

/* Cuts a maker's log down to that part. False if the note is missing. */
bool pch_log_keep_opening(struct work *work);
/* Puts that part, `opening`, into the log of a compile that has used the header. False if the note
 * is missing, or if a plain compile might have left out a warning that it had given before. */
bool pch_log_restore(struct work *work, struct bytes opening);
