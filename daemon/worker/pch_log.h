/* Makes the log of a compile with a precompiled header the same as that of a plain one.
 *
 * NVRTC notes in the log where it wrote or read the header. What its maker logged before that note
 * is what a plain compile logs up to the same place. */
#pragma once

#include "daemon/worker/work.h"

/* Cuts a maker's log down to that part. False if the note is missing. */
bool pch_log_keep_opening(struct work *work);
/* Puts that part, `opening`, into the log of a compile that has used the header. False if the note
 * is missing, or if a plain compile might have left out a warning that it had given before. */
bool pch_log_restore(struct work *work, struct bytes opening);
