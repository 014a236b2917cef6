/* The options of nvcc and ptxas that cupj understands. A command with any other is simply run. */
#pragma once

#include "proto/buffer.h"
#include "proto/program.h"

enum effect {
    EFFECT_NONE,         /* it is part of the key, and that is all */
    EFFECT_PHASE,        /* it says what nvcc makes */
    EFFECT_OUTPUT,       /* its value is the file to make */
    EFFECT_DEPENDENCIES, /* a dependency file is made too */
    EFFECT_DEPENDENCY_FILE,
    EFFECT_PATH,          /* its value is a path, which may have a random name in it */
    EFFECT_RECORDS_PATHS, /* the code will have the names of its sources */
    EFFECT_LINKED_LATER,
    EFFECT_TARGET, /* code for LTO is linked later */
    EFFECT_PASSED, /* its value is options for another program */
};

struct option {
    const char *names; /* without dashes, parted by blanks; one that takes a value ends in "=" */
    enum effect effect;
    const char *extension; /* of a phase's output */
};

/* An option as it was given. */
struct given {
    const struct option *option;
    struct bytes name;
    const char *value; /* or "" */
};

/* Takes the option that `*words` starts with, and its value. The words end with NULL. False if it
 * is not known, or lacks its value. */
bool options_take(enum program_kind program, char ***words, struct given *given);
