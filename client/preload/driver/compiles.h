/* The driver's compiles: each look-up that has missed, until its entry is stored. Other processes
 * wait for it meanwhile.
 *
 * The driver does not tell that a compile has failed, or that it will not store an entry. So that
 * is guessed from what its thread does. A wrong guess costs a wait, or another compile. */
#pragma once

#include <stdbool.h>

#include "client/lib/cupj.h"

#define ENTRY_KIND "driver"
/* Of a name such as "c/9/0123456789abcd". */
#define ENTRY_NAME_LENGTH 18

enum {
    COMPILE_LEASE_MS = 5000,
    LONGEST_COMPILE_MS = 60 * 1000 /* that others wait for */
};

/* Reports the action, and frees it. `why` it is not stored may be NULL. */
void compiles_end(cupj_action *action, const char *name, const char *why);

/* `frame` is the look-up's, on this thread's stack. */

/* Gives up those that this thread must have returned from. Its compiles may nest, as when a link
 * compiles its inputs. */
void compiles_note_look_up(const void *frame);
/* Takes the action. */
void compiles_add(const char *name, cupj_action *action, const void *frame);
/* NULL if there is none. */
cupj_action *compiles_take(const char *name);
bool compiles_have(const char *name);
bool compiles_are_running(void);
bool compiles_on_other_threads(void);

/* At the process's end. The second only counts them, and is safe in a signal handler. */
void compiles_give_up(void);
void compiles_count(void);
