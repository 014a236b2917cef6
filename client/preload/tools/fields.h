/* The two forms in which a source's place and time reach device code, and which a hit rewrites.
 *
 * Internal names hold the module's id. The last part of a timed one differs between two plain runs,
 * so an object or a fatbin may keep the first run's. But only it keeps the symbols of two objects
 * from one source apart, so those must not share it.
 *
 * Line information has each file's path. Before CUDA 13.4, a cubin also has its time and size. */
#pragma once

#include "client/preload/tools/command.h"
#include "client/preload/tools/module.h"

/* All but the first two start as zero. */
struct fields {
    const struct command *command;
    struct notes *notes;
    char module[MODULE_SIZE]; /* the part of the id that is rewritten; or "" */
    struct buffer files;      /* for each, its path and its masked path, both with a NUL */
    place_set shown;          /* what the fields that were found depend on */
};

/* Whether it is PTX or a cubin, and so has its fields in the open. */
bool code_is_open(struct bytes code);

/* Adds the fields of PTX or a cubin. Returns what it shows in other ways, or all if it has a field
 * that is not as expected. */
place_set fields_learn(struct fields *fields, struct bytes code);
/* Adds the module's id if the text has it. Returns all places if it is not as expected, or none. */
place_set fields_learn_module(struct fields *fields, struct bytes text);
void fields_save(const struct fields *fields, struct buffer *out);
void fields_free(struct fields *fields);

/* Rewrites the saved fields in any output for this command. Fails for a cubin in which a field
 * would change its length. `notes` may be NULL, and otherwise gets the times that are used. */
bool fields_rewrite(struct bytes saved, const struct command *command, struct notes *notes,
                    struct buffer *output);
