/* Runs the real program in a child, under the tracer. Its output and this process's signals pass
 * through, so that the caller sees one program. */
#pragma once

#include "client/preload/tools/command.h"
#include "client/preload/tools/notes.h"

struct run {
    struct notes *notes;
    int notes_fd;
    struct buffer logs[2]; /* standard output and error; the second has both if they are one file */
    int status;            /* as wait() gives it */
    bool was_signalled;
};

struct supervision {
    /* Is called a few times a second while the program gets on, and no longer if it hangs. */
    void (*progress)(void *context, const struct run *run);
    /* Is called in the child, which becomes the program if it returns true. It may be NULL. */
    bool (*prepare)(void *context, const struct run *run);
    void *context;
    bool is_quiet; /* the program's output only goes into the logs */
};

/* Makes the notes. Whether it fails or not, `run` is to be freed. */
bool run_open(struct run *run, const struct command *command, struct error *error);
/* False if the program has not run at all. */
bool supervise(const struct command *command, const struct supervision *supervision,
               struct run *run, struct error *error);
/* Safe on a zeroed one, and leaves one. */
void run_free(struct run *run);
