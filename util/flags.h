/* Reads a command line's flags by a table, for cupjd and cupj-client. It uses getopt_long(), whose
 * state is global, so it is no part of the library or the preload. */
#pragma once

#include <stddef.h>

#define MOST_FLAGS 64

struct flag {
    const char *name;  /* "-o", "--arch", or a compiler's word such as "-isystem" */
    const char *value; /* what the help calls its value; NULL if it takes none */
    const char *help;
};

/* The flags that may be given. It points to their rows. Zero is an empty set. */
struct flag_set {
    const struct flag *flags[MOST_FLAGS];
    size_t count;
};

/* A flag that was given. */
struct argument {
    const struct flag *flag;
    const char *value; /* "true" if it takes none, and "" if its value is missing */
};

void flag_set_add(struct flag_set *set, const struct flag *flag);
/* Adds the rows before the one whose name is NULL. `table` may be NULL. */
void flag_set_add_table(struct flag_set *set, const struct flag *table);
/* Takes the flag that `*words` starts with, and its value: "-I dir", "-Idir", "--arch 90" or
 * "--arch=90". A compiler's word takes its value as a long flag does, and a DIR or a FILE also as
 * in
 * "-isystemdir". "-h" is "--help". The words end with NULL. If the first is none of the set's
 * flags, spelled in full, the result's `flag` is NULL and nothing is taken. */
struct argument flag_set_take(const struct flag_set *set, char ***words);
