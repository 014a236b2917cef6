/* A subcommand: what it takes, what its help says, and what runs it. */
#pragma once

#include "client/cli/arguments.h"
#include "client/cli/session.h"

#define ANY_NUMBER SIZE_MAX

struct command {
    const char *name;
    const char *summary;
    const char *operands; /* as the usage line shows them, or NULL */
    size_t least_operands, most_operands;
    const char *rest;         /* what may follow "--", or NULL */
    const struct flag *flags; /* ended by a row of NULLs; or NULL */
    void (*more_help)(void);  /* or NULL */
    enum exit_status (*run)(struct session *session, const struct arguments *arguments);
};

extern const struct command build_command, stats_command, devices_command, inspect_command,
    doctor_command, clear_command, start_command, stop_command, run_command, warm_command;
