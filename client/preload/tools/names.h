/* The random names in a command's paths, such as the folder in /tmp/tmpx81kq2ab/kernel.cu.
 *
 * In the key, the probes and the logs, a placeholder stands for each, so that a run with other
 * names finds the result. A name that reaches the compile in any other way ties the result to it.
 */
#pragma once

#include "client/preload/tools/notes.h"

/* Zero has none. They point into the command. A name_set has a bit for each item, and one after
 * those for the output. */
struct names {
    struct bytes items[MOST_NAMES];
    size_t count;
    const char *output; /* an output's path that the key leaves out altogether; or NULL */
};

/* Adds those in `path`. A file's name counts without its extensions. */
void names_find(struct names *names, const char *path, const char *cwd);
/* Adds all of `path` as one name. False if it cannot be one. */
bool names_add(struct names *names, const char *path);
/* Forgets those that `text` has. */
void names_drop(struct names *names, struct bytes text);

/* The output's bit. */
name_set names_without_placeholder(const struct names *names);
name_set names_in_text(const struct names *names, struct bytes text);
name_set names_in_code(const struct names *names, struct bytes code);
/* Appends the names in the set. */
void names_spell(const struct names *names, name_set set, struct buffer *out);

/* Appends `text` with a placeholder for each name that is part of a path. Returns the names that it
 * has elsewhere. */
name_set names_mask(const struct names *names, struct bytes text, struct buffer *out);
void names_unmask(const struct names *names, struct bytes text, struct buffer *out);
