/* How one run of the preprocessor, cudafe++ or cicc is divided between a held process and its fork.
 *
 * The held process gets the opening, and a made-up name for all that differs between two runs: the
 * source, its folder, the current folder and nvcc's temporary files. So its state is the same for
 * any run with that opening, and nothing in it has to be found and changed later. The fork gets the
 * rest under the same names, and the true ones are put back into its outputs. Each made-up name has
 * the plan's mark in it, which shows if any is left.
 *
 * The code itself never sees a made-up name. The preprocessor's rest starts with a #line, so
 * __FILE__ is true, and the front ends read text in which that has been expanded. */
#pragma once

#include "client/preload/tools/notes.h"

/* The descriptors that a run hands to a fork. They have these numbers there. */
enum slot {
    SLOT_STDOUT = 1,
    SLOT_STDERR,
    SLOT_FOLDER, /* the source's */
    SLOT_NOTES,
    SLOT_INPUT, /* the rest */
    SLOT_FILES,
    SLOT_COUNT = SLOT_FILES + 8
};

/* The most that the preprocessor can be given after the opening. */
#define MOST_REST_BYTES MIB

/* These follow "/" and the mark in a made-up path. */
#define MADE_UP_FOLDER "/folder/"
#define MADE_UP_STOP "/stop" /* the preprocessor looks for it after the opening */

struct alias {
    enum role {
        ROLE_NAME, /* it is only a text */
        ROLE_INPUT,
        ROLE_FILE,
        ROLE_SOURCE, /* a front end asks for its time */
        ROLE_REAL_SOURCE
    } role;
    enum slot slot;  /* of a file */
    char **argument; /* has the true name */
    char made_up[PATH_MAX];
};

struct plan {
    bool preprocesses;
    bool keeps_name; /* the code could ask a front end for it, as by __builtin_FILE() */
    char **arguments;
    char source[PATH_MAX];
    const char *output; /* the preprocessor's */
    char mark[24], made_up_cwd[32], cwd[PATH_MAX];
    struct alias aliases[16];
    size_t alias_count;
    struct buffer opening, rest;
    struct buffer module; /* the id, for a cicc that reads it from this slot */
    enum slot module_slot;
    struct buffer key; /* all else that a held process must have been given too */
};

/* These two read and write through the hooks, as the program would have. */

/* False if the run cannot be divided. Either way, `plan` is to be freed. */
bool plan_make(struct plan *plan, struct notes *notes, char **arguments);
/* Writes and prints what the fork has left in `fds`. `written` has a bit for each slot that it has
 * opened for that. Returns NULL, or else why the program must still run. */
const char *plan_deliver(const struct plan *plan, const int fds[SLOT_COUNT], unsigned written);

/* The source's, as a descriptor; or -1. */
int plan_open_folder(const struct plan *plan);
void plan_free(struct plan *plan);
