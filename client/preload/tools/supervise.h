/* Runs the real program in a child, under the tracer. Its output and this process's signals pass
 * through, so that the caller sees one program. */
#pragma once

#include "client/preload/tools/command.h"
#include "client/preload/tools/notes.h"

struct run {
    struct notes *notes;
    struct buffer logs[2]; /* standard output and error; the second has both if they are one file */
    int status;            /* as wait() gives it */
    bool was_signalled;
};

/* Is called a few times a second while the program gets on, and no longer if it hangs. */
typedef void run_progress(void *context, const struct run *run);

/* False if the program has not run at all. Either way, `run` is to be freed. */
bool supervise(const struct command *command, run_progress *progress, void *context,
               struct run *run, struct error *error);
/* Safe on a zeroed one. */
void run_free(struct run *run);
