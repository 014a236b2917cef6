/* A held process is one of nvcc's programs that has read an opening, and stands still there. It
 * forks for each run that has the same opening, and the fork reads that run's rest.
 *
 * Both keep notes of their own. A fork goes on only if each probe of the opening still finds the
 * same, and adds all its probes to the run's notes when it has succeeded. It writes only to memory,
 * so whenever it fails, the run can still start from the top. */
#pragma once

#include <sched.h>
#include <sys/un.h>

#include "client/preload/tools/trace/held/plan.h"

/* What a run sends. */
struct held_request {
    struct checksum opening;
    int fds[SLOT_COUNT]; /* its own, or -1 */
    cpu_set_t cores;
    char source[PATH_MAX];
};

/* The held process sends one that names the fork, and the fork sends one as it ends. */
struct held_answer {
    pid_t fork;                  /* in the first; otherwise 0 */
    unsigned runs;               /* in the first: how many it has had before */
    bool is_outdated;            /* and so it ends */
    unsigned written;            /* see plan_deliver() */
    double opening_ms, rest_ms;  /* of CPU time */
    char failure[NOT_HELD_SIZE]; /* or "" */
};

/* Starts the process that is to be held, and returns once runs can connect to it. Returns true in
 * that process, which must go on into the program's main() and keeps `plan`. If it turns out that
 * it cannot be held, it has the job see `flaw_key`. */
bool held_start(struct plan *plan, const struct notes *notes, const struct sockaddr_un *address,
                uint64_t flaw_key);

/* For view.c. */

#define OWN_FOLDER OWN_DESCRIPTORS "3/"
_Static_assert(SLOT_FOLDER == 3, "OWN_FOLDER names it");

/* NULL in any other process, and during this file's own calls of libc. */
const struct plan *held_plan(void);
/* The program has reached the opening's end. Returns only in forks, with the plan's rest. */
void held_stand_still(void);
/* In a fork, the path of its run's source; otherwise NULL. */
const char *held_source(void);
void held_note_written(enum slot slot);
/* Removes the temporary files that the program has made. */
void held_remove_scratch(void);
/* Ends the process, and so has the run start from the top. */
_Noreturn void held_give_up(const char *format, ...) PRINTF_LIKE(1, 2);
