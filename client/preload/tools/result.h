/* What a tool's run has made and printed, how its places have reached that, and the way back from
 * there to files and streams. */
#pragma once

#include "client/preload/tools/fields.h"
#include "client/preload/tools/findings.h"
#include "client/preload/tools/supervise.h"

/* The files come first. In those from TOOL_DEPENDENCIES to RESULT_STDERR, a placeholder stands for
 * each place. */
enum {
    RESULT_STDOUT = TOOL_FILE_COUNT,
    RESULT_STDERR,
    RESULT_FIELDS,
    RESULT_OUTPUT_COUNT
};

struct result {
    struct buffer outputs[RESULT_OUTPUT_COUNT];
    struct fields fields;
    place_set ties;
    /* These tie it too, but a run of the last stages would put others in their place. */
    place_set loose_ties;
    bool is_preprocessed;
    bool renames; /* a #line names a file that was not read */
};

/* Does the costly part of result_gather() as far as it can, while the run goes on. */
void result_search_ahead(struct result *result, struct findings *findings, const struct run *run);
/* These fill a zeroed result, or fail if it must not be kept. Either way it is to be freed. */
bool result_gather(struct result *result, struct findings *findings, const struct run *run,
                   struct error *error);
/* For a run that has only finished the result of `stages`. */
bool result_gather_finished(struct result *result, struct findings *findings, const struct run *run,
                            const cupj_action *stages, struct error *error);
/* Adds the outputs and the probes. Without the code, it has no loose ties. */
bool result_add(const struct result *result, struct findings *findings, bool with_code,
                cupj_action *action, struct error *error);
void result_free(struct result *result);

/* Takes an action's output, and rewrites its fields. `places` is NULL for code, which has no
 * placeholders. See fields_rewrite() for the rest. */
bool result_take_output(const cupj_action *action, const char *name, const struct command *command,
                        const struct places *places, struct notes *notes, struct buffer *out);
/* Does what the tool would have done, from the action's outputs. On failure nothing has been
 * printed, so the tool can still run. */
bool result_replay(const struct command *command, const cupj_action *action, bool with_code);
