/* The messages about a program that a client runs by itself, decoded. */
#pragma once

#include "daemon/files/caller.h"
#include "daemon/server/fields.h"

struct program_request {
    enum program_kind program;
    bool has_program, raw;
    const char *name;
    struct bytes command, source;
    struct job *job;
};

/* A progress message as it came. */
struct progress_fields {
    struct progress progress;
    struct bytes outputs[PROGRAM_OUTPUT_COUNT];
    const char *reason;
    bool tied;
};

field_type field_program;         /* struct program_request */
field_type field_program_outputs; /* struct bytes[PROGRAM_OUTPUT_COUNT] */

/* These finish what the fields began. They hash, and may run off the loop. */
bool programs_make_job(struct program_request *request, struct arena *arena, struct error *error);
/* `answer` has the message's stamps. */
bool programs_make_progress(struct progress_fields *fields, struct answer *answer,
                            struct arena *arena, struct error *error);
