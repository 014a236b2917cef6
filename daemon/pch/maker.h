/* Makes a precompiled header beside a compile of the same headers. It reads what that compile's
 * client has served, so it asks no client for anything, and no client waits for it. */
#pragma once

#include "daemon/pch/cut.h"
#include "daemon/pch/store.h"
#include "daemon/pool/task.h"

struct pch_maker {
    struct task *task;
    struct served *source; /* the files of the compile beside it */
    bool source_ended;     /* the maker has all the files that it will get */
    bool source_compiled;  /* with success, so it has read all that its headers need */
    struct strings moved;  /* the macros that it is made without */
};

/* `beside` is the compile whose preamble has been cut. */
void pch_make(struct pch *pch, const struct cut *cut, const struct task *beside);
/* Whether it is being made beside that compile. Takes NULL. */
bool pch_is_made_beside(const struct pch *pch, const struct task *compile);
/* Stops making all of a tenant's headers. */
void pch_stop_makers(struct pch_store *store, const struct tenant *tenant);
/* Stops making one header that only one compile has called for, if there is such a one. */
void pch_stop_gamble(struct pch_store *store);

/* The rest are for a header that is being made. */

/* The compile has been served a new file; or with `ended`, will have no more. */
void pch_feed(struct pch *pch, bool ended);
/* Stops making it, and leaves it in `state`. */
void pch_stop_maker(struct pch *pch, enum pch_state state);
/* Whether its maker stands still, as the compile's client or another's serves no files. */
bool pch_is_stalled(const struct pch *pch);
