/* The tools that the preload serves, each as a row. A tool is a compiler that is a program. */
#pragma once

#include <stdbool.h>

enum effect {
    EFFECT_NONE,         /* it is part of the key, and that is all */
    EFFECT_PHASE,        /* it says what is made; `detail` is the extension */
    EFFECT_OPAQUE_PHASE, /* likewise, and it keeps places */
    EFFECT_OUTPUT,       /* its value is the file to make */
    EFFECT_DEPENDENCIES, /* a dependency file is made too */
    EFFECT_DEPENDENCY_FILE,
    EFFECT_DEPENDENCY_TARGET,
    EFFECT_PATH, /* its value is a path, which may lie beside the source or have a random name */
    /* Unless its value is "false", the key leaves no place out. Debug information records them, and
     * units that are linked later must not share their internal names. */
    EFFECT_KEEPS_PLACES,
    EFFECT_TARGET,   /* it keeps places if it is for LTO */
    EFFECT_DECLINED, /* the tool simply runs; `detail` says why */
};

struct option {
    /* Without dashes, parted by blanks. One that takes a value ends in "=". One that ends in "*"
     * stands for all words that start so and are no other option. */
    const char *names;
    enum effect effect;
    const char *detail;
};

/* What the tracer has to know of a program. */
enum habit {
    HABIT_NONE,
    HABIT_SHELL,      /* see trace/process.h */
    HABIT_PREPROCESS, /* it asks for the local time only to expand __DATE__ and its like */
    HABIT_FRONT_END,  /* it may put a source's time into the code; see fields.h */
    HABIT_ASSEMBLE,   /* likewise */
};

/* Which places a tool's key leaves out, so that a run elsewhere hits. cupj searches the outputs for
 * them, but cannot find one that the tool has hashed. */
enum ignored {
    IGNORE_NOTHING, /* right for any tool */
    /* The source's and the output's paths, and the current folder. Only for a tool that finds no
     * file by way of its source's path, as an include does. */
    IGNORE_PATHS,
    IGNORE_FOLDERS /* also the source's folder; only for a tool that has gcc preprocess it */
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
    enum habit habit;
};

/* By the name of the program's file. NULL if it is no tool. */
const struct tool *tool_named(const char *name);
/* Whether a tool may run the program of that name, and if so its habit. */
bool program_is_known(const char *name, enum habit *habit);
