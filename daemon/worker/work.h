/* One job in progress in a worker, and what its runner does with it. */
#pragma once

#include <time.h>

#include "daemon/job/kind.h"
#include "daemon/job/outcome.h"

/* For a function of libc's that this program defines, so that NVRTC calls it. */
#define INTERPOSED __attribute__((visibility("default")))

/* All of it lives in the job's arena. */
struct work {
    struct job *job;
    struct outcome outcome;
    struct buffer log;
    /* Asks about a path of the client's, with guesses at later ones. If NULL, all are absent. */
    struct served_file (*ask)(const char *path, struct strings guesses, struct bytes *content,
                              struct arena *arena);
    int pch; /* or -1 */
    bool writes_pch;
    struct buffer pch_names; /* see pch_heap_list_names() */
    bool last;               /* this process must not run another job */
};

struct work work_begin(struct job *job);
/* These two return false. */
bool work_fail(struct work *work, enum code code, const char *format, ...) PRINTF_LIKE(3, 4);
bool work_hint(struct work *work, const char *hint);
/* Room for an output, which the caller fills. */
char *work_output(struct work *work, enum output output, size_t size);
/* Adds a vendor's log, which may have NULs between its parts and at its end. */
void work_log(struct work *work, struct bytes text);
/* From now on, what this process prints is kept for work_log_printed(). */
bool work_capture_printed(void);
void work_forget_printed(void);
/* Adds what the vendor's code printed instead of logging it. False if that is nothing. */
bool work_log_printed(struct work *work);

uint64_t work_clock_us(clockid_t clock);

/* Whether an output has `text`, in narrow or wide characters. The log is not searched. */
bool outcome_shows(const struct outcome *outcome, struct bytes text);
