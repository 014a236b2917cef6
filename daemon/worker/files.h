/* The file system as NVRTC sees it.
 *
 * This program defines the libc calls that NVRTC uses for headers. During a compile they answer
 * from the toolkit's headers or ask the client, by way of the daemon, which notes each question.
 * The sandbox fails any other way to a file, so that list is complete. */
#pragma once

#include "daemon/worker/headers.h"
#include "daemon/worker/uses.h"
#include "daemon/worker/work.h"

/* The current folder of a job that has no `cwd`. A result that shows it is of no use. */
#define FILES_CWD VIRTUAL_ROOT "cwd"
#define FILES_TMPDIR VIRTUAL_ROOT "tmp"

/* What a compile has met in the text that it read. */
struct findings {
    bool include_level;     /* __INCLUDE_LEVEL__, which only a maker looks for */
    bool included;          /* it tried to open a header */
    const char *unreadable; /* a file that the client could not read, this time */
    const char *failed; /* a file that could not be opened here, or that NVRTC wanted to write */
    const char *mistakable; /* see job_may_mistake() */
    const char *redefined;  /* one of the job's `trusted_macros` */
    const char *binary;     /* the first file with a NUL in it */
    size_t nul_offset;
    size_t bytes; /* of the headers */
    char now[26]; /* the time that NVRTC was given, as ctime() spells it */
    struct uses uses;
};

void files_begin(struct work *work);
struct findings files_end(void);
