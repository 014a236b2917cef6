/* The traced process: which program it is, and the way to its notes. */
#pragma once

#include "client/trace/notes.h"

/* What sets a program apart from the others. */
enum habit {
    HABIT_NONE,
    HABIT_SHELL,       /* it reads variables by itself, where its text names them */
    HABIT_PREPROCESS,  /* it asks for the local time only to expand __DATE__ and its like */
    HABIT_RECORD_TIME, /* it may copy a source's size and time into line information */
    HABIT_COMPRESS,    /* a name in its inputs cannot be seen in its output */
};

enum habit process_habit(void);
/* NULL if there is nothing to note: the result is refused, or the call is the tracer's own.
 * Otherwise process_leave() must follow. It puts errno back. */
struct notes *process_enter(void);
void process_leave(void);
/* Refuses the result if a shell could put into `text` what no probe sees. */
void process_check_script(struct notes *notes, const char *text);
/* Notes the libraries that are loaded, and where the loader would have taken others from. */
void process_note_libraries(void);
