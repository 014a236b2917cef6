/* A probe is one thing that a compiler can learn about a name, such as a file's content or a link's
 * target. A result holds for whoever sees the same through each probe that its compile made.
 *
 * A key made from preprocessed text would be simpler, but nvcc spends a quarter of a CUB compile on
 * preprocessing, so a hit would gain only 4x. A dependency file would not do either, since it lists
 * no absent path. */
#pragma once

#include "client/base/files.h"

enum probe {
    PROBE_FILE,      /* its content */
    PROBE_PROGRAM,   /* a checksum of all of a file that is too large to send */
    PROBE_KIND,      /* what is there, and whether it may be read and run */
    PROBE_TIMES,     /* its kind, and a file's size and time of change */
    PROBE_LINK,      /* a link's target */
    PROBE_REAL,      /* where a path leads */
    PROBE_LISTING,   /* the names in a folder */
    PROBE_WRITTEN,   /* the kind of a path that the compile makes and removes again */
    PROBE_VARIABLE,  /* its value; from here on, the name is no path */
    PROBE_LIBRARY,   /* where /etc/ld.so.cache leads for this name */
    PROBE_COMMAND,   /* where $PATH leads for this name */
    PROBE_TEMPORARY, /* the kind of what has this name in $TMPDIR, wherever that is */
    PROBE_SCRATCH,   /* whether $TMPDIR takes files, and has a name that no program acts on */
    PROBE_LOCALE,    /* the LC_ variables that name no locale, of which bash warns */
    PROBE_STREAM,    /* whether "1" or "2" is a terminal, or whether "both" are one file */
    PROBE_COUNT,
    PROBE_OWN = PROBE_COUNT /* no probe: the compile has made a temporary file of this name */
};
/* The daemon knows a probe as a path: one of these, and then the name. */
extern word_list probe_prefixes;

/* What a probe finds. Zero is ready for a look, and `content` is the caller's to free. */
struct observation {
    struct stamp stamp;
    struct buffer content;
    bool is_made; /* the content is no file's, and is there even if it was not wanted */
};

/* Replaces what `observation` held. A failure sets the stamper's error. */
void probe_look(struct stamper *stamper, enum probe probe, const char *name, bool wants_content,
                struct observation *observation);
/* For a content that was made, and has been changed since. */
void probe_restamp(struct observation *observation);
/* Where nvcc and ptxas make their temporary files. */
const char *probe_temporary_folder(void);
/* Whether standard output and standard error lead to one file. */
bool probe_streams_are_one(void);
