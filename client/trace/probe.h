/* A probe is one thing that a compiler can learn about a name, such as a file's content or a link's
 * target. A result holds for whoever sees the same through each probe that its compile made. */
#pragma once

#include "client/base/stamper.h"

enum probe {
    PROBE_FILE,     /* its content */
    PROBE_PROGRAM,  /* a checksum of a file that is too large to send */
    PROBE_KIND,     /* what is there, and whether it may be read and run */
    PROBE_TIMES,    /* its kind, and a file's size and time of change */
    PROBE_LINK,     /* a link's target */
    PROBE_REAL,     /* where a path leads */
    PROBE_LISTING,  /* the names in a folder */
    PROBE_WRITTEN,  /* the kind of a path that the compile makes and removes again */
    PROBE_VARIABLE, /* its value */
    PROBE_COUNT
};
/* The daemon knows a probe as a path: one of these, and then the name. */
extern word_list probe_prefixes;

/* What a probe finds. Zero is ready for a look, and `content` is the caller's to free. */
struct sight {
    struct stamp stamp;
    struct buffer content;
    /* The content was made here, is there even if it was not wanted, and the stamp says nothing of
     * it. */
    bool is_made;
};

/* Replaces what `sight` held. A failure sets the stamper's error. */
void probe_look(struct stamper *stamper, enum probe probe, const char *name, bool wants_content,
                struct sight *sight);
/* Quick on hundreds of megabytes, and no defence against an enemy. */
uint64_t probe_checksum(struct bytes bytes);
/* That of all that is in the file. False if it cannot be read. */
bool probe_checksum_file(const char *path, uint64_t *checksum);
