/* The tools that the preload serves, each as a row. A tool is a compiler that is a program. */
#pragma once

#include <stdbool.h>

enum effect {
    EFFECT_NONE,         /* it is part of the key, and that is all */
    EFFECT_PHASE,        /* it says what is made, and so the extension */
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

/* What the tracer has to know of a program. */
enum habit {
    HABIT_NONE,
    HABIT_SHELL,       /* see trace/process.h */
    HABIT_PREPROCESS,  /* it asks for the local time only to expand __DATE__ and its like */
    HABIT_RECORD_TIME, /* it may copy a source's size and time into line information */
    HABIT_ASSEMBLE,    /* likewise; and its input has names that its output may drop */
    HABIT_COMPRESS,    /* a name in its inputs cannot be seen in its output */
};

/* Which names a tool's key leaves out, so that a run under others hits. cupj searches the outputs
 * for such a name, but cannot find one that the tool has hashed. */
enum ignored {
    IGNORE_NOTHING,      /* right for any tool */
    IGNORE_RANDOM_NAMES, /* in its paths and the current folder; and the output's path */
    /* The current folder, and the source's and the output's whole paths. Only for a tool that finds
     * no file by way of its source's path, as an include does. */
    IGNORE_PATHS
};

/* A tool takes one source and options, makes one file, and may print. Its key is its path, its
 * command line, the current folder and the source's text. The tracer finds all else that it reads.
 */
struct tool {
    /* Its kind of result, and the name of its file. That may also end in a version, or in what
     * Triton (ptxas-blackwell) and wrapper scripts (nvcc.real) add. */
    const char *name;
    /* Ended by {0}. A command with any other option is simply run. */
    const struct option *options;
    /* The file that it makes if no option names one. With NULL, an option must name the phase, and
     * the file is named after the source. */
    const char *output;
    const char *options_before, *options_after; /* variables that add to its options; or NULL */
    enum ignored ignores;
    bool runs_shell; /* so the temporary folder's name must be one that a shell leaves alone */
    enum habit habit;
};

/* By the name of the program's file. NULL if it is no tool. */
const struct tool *tool_named(const char *name);
/* Whether a tool may run the program of that name, and if so its habit. */
bool program_is_known(const char *name, enum habit *habit);
