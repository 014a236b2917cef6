/* The program cupj-client: its subcommands, and their arguments. */
#pragma once

#include "client/cli/session.h"
#include "util/flags.h"

/* A command line, split into flags and operands. All lists are in the order given, and point into
 * argv. */
struct arguments {
    struct argument *flags;
    size_t flag_count;
    const char **operands;
    size_t operand_count;
    char **rest; /* the words after "--", ended by NULL */
};

/* The flag's last value, or NULL if it was not given. */
const char *arguments_value(const struct arguments *arguments, const struct flag *flag);

#define ANY_NUMBER SIZE_MAX

/* A subcommand: what it takes, what its help says, and what runs it. */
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
    doctor_command, clear_command, start_command, stop_command, run_command, warm_command,
    export_command, import_command;
