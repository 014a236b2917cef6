/* The files in which a compile's programs hand their work on. They lie where they do in a plain
 * run. No result depends on them, but they show what the final code no longer does. */
#pragma once

#include "client/preload/tools/notes.h"

/* Whether `path` has the name of one. */
bool temporary_is_own(struct notes *notes, const char *path);
void temporary_note_made(struct notes *notes, const char *path);
/* A program has opened one to read it. `holds_code` says that it is PTX or a cubin. */
void temporary_note_read(struct notes *notes, const char *path, bool holds_code);

/* Ties the result to the source's path if `text` has an internal name, and to $TMPDIR if it names
 * a temporary file. */
void temporary_search_marks(struct notes *notes, struct bytes text);
