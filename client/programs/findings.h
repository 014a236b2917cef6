/* Makes of a finished run what the daemon keeps: its outputs, and the probes that they rest on. */
#pragma once

#include "client/lib/ask.h"
#include "client/programs/supervise.h"

/* Zero is empty. */
struct findings {
    struct buffer outputs[PROGRAM_OUTPUT_COUNT]; /* all but the code have placeholders */
    struct buffer paths;
    struct answer answer; /* with a stamp for each path */
    name_set ties;        /* if there are any, the first path is their probe */
};

/* Fails if the result must not be kept. */
bool findings_gather(struct findings *findings, const struct command *command,
                     const struct run *run, struct error *error);
void findings_free(struct findings *findings);
