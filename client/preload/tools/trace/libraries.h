/* The libraries that a traced process has loaded, and where the loader would have taken others
 * from. */
#pragma once

#include "client/preload/tools/notes.h"

/* `program` is the path of the process's own file. */
void libraries_note(struct notes *notes, const char *program);
