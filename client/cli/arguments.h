/* A command line, split into flags and operands. */
#pragma once

#include "util/buffer.h"
#include "util/flags.h"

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
/* Adds the flag that `*words` starts with, as flag_set_take() reads it. Complains on failure. */
bool arguments_take_flag(struct arguments *arguments, char ***words, const struct flag_set *known);
/* The flag's last value, or NULL if it was not given. */
const char *arguments_value(const struct arguments *arguments, const struct flag *flag);
bool is_flag(const char *word);
