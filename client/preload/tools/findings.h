/* What the daemon keeps of a tool's run: its outputs, and the probes that they rest on. In all but
 * the code, a placeholder stands for each random name. */
#pragma once

#include "client/lib/action.h"
#include "client/preload/tools/supervise.h"

/* All but the command starts as zero. */
struct findings {
    const struct command *command;
    struct notes *notes;            /* after a run: each probe must still find what it did then */
    struct observation observation; /* of the probe in hand */
    struct buffer name, masked;
};

/* The look() of a struct prober, whose context is a struct findings. */
struct stamp findings_probe(void *context, struct stamper *stamper, const char *path);
/* Adds the outputs and the probes to the action. Fails if the result must not be kept. */
bool findings_gather(struct findings *findings, const struct run *run, cupj_action *action,
                     struct error *error);
void findings_free(struct findings *findings);

/* Does what the tool would have done, from the action's outputs. On failure nothing has been
 * printed, so the tool can still run and say what is wrong. */
bool findings_replay(const struct command *command, const cupj_action *action, struct error *error);
