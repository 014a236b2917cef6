/* Tells the user where compiles went: each one under $CUPJ_DEBUG, those that cupj did not serve
 * under $CUPJ_REQUIRE, and all of them at the process's end under $CUPJ_SUMMARY. */
#pragma once

#include "client/base/tally.h"
#include "util/buffer.h"

enum {
    WHY_SIZE = 512,
    /* A daemon answers a ping at any time, so this much silence is a hang. */
    PRELOAD_PATIENCE_MS = 3000,
    PRELOAD_BACKOFF_MS = 60 * 1000
};

/* One line on standard error. */
void report_line(const char *format, ...) PRINTF_LIKE(1, 2);
bool report_is_required(void);
/* Whether $CUPJ_SKIP names the kind. */
bool report_is_skipped(const char *kind);
/* Whether the user has asked to hear of anything. */
bool report_is_wanted(void);

/* `name` is the program's. `saved_ms` is CPU time, and may be below 0. */
void report_served(const char *name, const char *tier, double saved_ms);
void report_no_pch(const char *name, const char *why);
/* `where` is "in this process" or the like. */
void report_not_served(const char *name, const char *where, const char *why);
/* For a tool, which is a process of its own. The caller adds it to the job's tally. `source` may be
 * NULL. */
void report_tool(struct use use, const char *source);
/* Likewise. `resumed` of nvcc's programs have gone on from a held process. */
void report_opening(struct use use, unsigned resumed, const char *source);

/* Safe in a signal handler, and in the child of vfork(). */
void report_summary(void);
