/* The files in which a compile's programs hand their work on. They lie where they do in a plain
 * run. No result depends on them, but they show what the final code no longer does. */
#pragma once

#include "client/trace/notes.h"

/* Whether `path` has the name of one. */
bool temporary_is_own(struct notes *notes, const char *path);
void temporary_note_made(struct notes *notes, const char *path);
/* A program has opened one to read it. `holds_code` says that it is PTX or a cubin. */
void temporary_note_read(struct notes *notes, const char *path, bool holds_code);

/* Ties the result to the random names that `code` shows, and to $TMPDIR if it shows that. */
void temporary_search_code(struct notes *notes, struct bytes code);
/* Likewise, but a log may have random names as they stand, since placeholders take their place. */
void temporary_search_log(struct notes *notes, struct bytes log);
