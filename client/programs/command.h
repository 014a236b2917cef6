/* What a command line of nvcc or ptxas asks for, and its key. */
#pragma once

#include "client/programs/names.h"
#include "client/programs/serve.h"

struct command {
    const struct invocation *invocation;
    const char *source;
    struct buffer text;                       /* of the source */
    char files[PROGRAM_FILE_COUNT][PATH_MAX]; /* those that it makes; "" for one that it does not */
    bool replaces_code;     /* the assembler makes a new file; the others write into the old one */
    struct buffer preloads; /* $LD_PRELOAD without the drop-in */
    struct names names;
    name_set input_names; /* those that may be part of the path of a source or a header */
    struct buffer key;

    /* What the rest points into. */
    char cwd[PATH_MAX], real_cwd[PATH_MAX];
    struct buffer extra_text, words, options;
};

/* Fails if the command is not fully understood. Either way, `command` is to be freed. */
bool command_parse(struct command *command, const struct invocation *invocation,
                   struct error *error);
void command_free(struct command *command);
