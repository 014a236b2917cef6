/* What a command line of a tool asks for, and its key. */
#pragma once

#include "client/preload/tools/notes.h"
#include "client/preload/tools/places.h"
#include "client/preload/tools/table.h"

/* How the process was started. */
struct invocation {
    const struct tool *tool;
    const char *path; /* of its file */
    char **words;
    const char *preload; /* libcupj-preload.so, as $LD_PRELOAD names it */
    const char *tracer;  /* libcupj-trace.so */
};

struct command {
    const struct tool *tool;
    const struct invocation *invocation;
    const char *source;
    struct buffer text;                    /* of the source */
    char files[TOOL_FILE_COUNT][PATH_MAX]; /* those that it makes; "" for one that it does not */
    bool replaces_code;     /* the assembler makes a new file; the others write into the old one */
    struct buffer preloads; /* $LD_PRELOAD without the preload */
    bool packs_code;        /* into an object or a fatbin */
    struct places places;
    place_set ties; /* those that the command shows in other ways; all, if it has none */
    struct buffer key;

    /* What the rest points into. */
    char cwd[PATH_MAX], real_cwd[PATH_MAX], real_source[PATH_MAX];
    /* What cicc puts before a relative path. If that cannot be told, it is a text that no path has.
     */
    char cwd_prefix[PATH_MAX + 1];
    struct buffer extra_text, words, options;
};

/* Fails if the command is not fully understood. Either way, `command` is to be freed. */
bool command_parse(struct command *command, const struct invocation *invocation,
                   struct error *error);
void command_free(struct command *command);

/* Whether it is an nvcc whose places are left out of its key, and spelled as they are in all its
 * temporary files. */
bool command_has_plain_places(const struct command *command);
/* Appends the tool and its options, without those that name the source and the outputs. */
void command_add_settings(const struct command *command, struct buffer *out);
/* What follows `cwd_prefix` in `path`; or NULL. */
const char *command_below_cwd(const struct command *command, const char *path);

/* Whether its source may have __FILE__ and headers. */
static inline bool command_may_include(const struct command *command)
{
    return command->tool->ignores != IGNORE_PATHS;
}
