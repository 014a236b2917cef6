/* The messages about an action, which is work that a client does by itself, decoded. */
#pragma once

#include "daemon/files/caller.h"
#include "daemon/server/fields.h"

struct action {
    const char *kind, *name;
    struct bytes command, source;
    uint64_t lease_ms;
    bool raw;
    struct job *job;
};

/* Sets the outputs of a struct outcome. */
field_type field_outputs;

/* These finish what the fields began. They hash, and may run off the loop. */
bool action_make_job(struct action *action, struct arena *arena, struct error *error);
/* `answer` has the message's stamps. */
bool action_check_progress(struct progress *progress, struct answer *answer, struct arena *arena,
                           struct error *error);
