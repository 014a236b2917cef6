/* Splits a command line by tables of flags. */
#pragma once

#include "proto/buffer.h"

/* A table of these ends with a row of NULLs. */
struct flag {
    const char *name;  /* "-o" or "--arch" */
    const char *value; /* what the help calls its value; NULL if it takes none */
    const char *help;
};

/* A flag that was given. The value of one that takes none is "true". */
struct argument {
    const struct flag *flag;
    const char *value;
};

/* All lists are in the order given, and point into argv. */
struct arguments {
    struct argument *flags;
    size_t flag_count;
    const char **operands;
    size_t operand_count;
    char **rest; /* the words after "--", ended by NULL */
};

/* Room for a command line of `count` words. */
struct arguments arguments_new(size_t count);
void arguments_free(struct arguments *arguments);
/* Takes the flag that `*words` starts with, and its value, which may be joined to it. It is sought
 * in both tables; the second may be NULL. Complains on failure. */
bool arguments_take_flag(struct arguments *arguments, char ***words, const struct flag *common,
                         const struct flag *own);
/* The flag's last value, or NULL if it was not given. */
const char *arguments_value(const struct arguments *arguments, const struct flag *flag);
bool is_flag(const char *word);
