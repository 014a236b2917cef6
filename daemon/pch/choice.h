/* Decides, for one compile, which precompiled header fits it and which is worth making. */
#pragma once

#include "daemon/pch/cut.h"
#include "daemon/pch/store.h"

struct pch_choice {
    struct pch_store *store;
    const struct job *job;
    struct tenant tenant;
    struct preamble preamble;
    struct digest families[MOST_STOPS];
};

struct pch_fit {
    struct pch *pch; /* the store's; or NULL */
    struct cut cut;
};

/* `server` is the serial of the fork server that will run the job. */
void pch_choice_init(struct pch_choice *choice, struct pch_store *store, const struct job *job,
                     const struct tenant *tenant, uint64_t server);
/* The header that is furthest along, of those that fit at this stop. */
struct pch_fit pch_choice_find(const struct pch_choice *choice, size_t stop);
/* Notes that the compile could have used a header at each stop from `first` on, and returns the one
 * to make now. `has_room` says that a maker would be in no compile's way. Sets `why` to what the
 * user should know, if the compile turns out to parse much. */
struct pch_fit pch_choice_offer(const struct pch_choice *choice, size_t first, bool has_room,
                                const char **why);
