/* The probes that a tool's result rests on, as the daemon keeps them: with a placeholder for each
 * place. */
#pragma once

#include "client/lib/action.h"
#include "client/preload/tools/command.h"

/* All but the command starts as zero. */
struct findings {
    const struct command *command;
    struct notes *notes; /* if set, each probe must still find what it did when it was noted */
    bool adds_notes;     /* one that has no note gets it now */
    struct observation observation; /* of the probe in hand */
    struct buffer name, masked;

    /* What the search has found so far. */
    place_set named;
    bool compares_times;
    struct buffer guarded; /* the headers with #pragma once */
};

/* The look() of a struct prober, whose context is a struct findings. */
struct stamp findings_probe(void *context, struct stamper *stamper, const char *path);
/* Does what it can of findings_search() while the run goes on. */
void findings_search_ahead(struct findings *findings);
/* Reads all that a run has read. Returns the places that those files and variables name, since they
 * lead there whatever the command says. A failure refuses the result. */
place_set findings_search(struct findings *findings);
/* Adds the probes to the action, and one for the places that the result is tied to. Fails if
 * anything has changed since it was noted. */
bool findings_list(struct findings *findings, place_set ties, bool has_printed, cupj_action *action,
                   struct error *error);
void findings_free(struct findings *findings);
