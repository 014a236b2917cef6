/* One job in progress in a worker, and what its runner does with it. */
#pragma once

#include "daemon/job/kind.h"
#include "daemon/job/outcome.h"

/* For a function of libc's that this program defines, so that NVRTC calls it. */
#define INTERPOSED __attribute__((visibility("default")))

/* All of it lives in the job's arena. */
struct work {
    struct job *job;
    struct outcome outcome;
    struct buffer log;
    int socket;             /* to the daemon; -1 for a job of the worker's own */
    struct strings guesses; /* at later paths, to go with the next ask */
    /* Asks about a path of the client's. */
    struct served_file (*ask)(struct work *work, const char *path, struct bytes *content);
    int pch; /* or -1 */
    bool writes_pch;
    struct buffer pch_names; /* see pch_heap_list_names() */
    bool last;               /* this process must not run another job */
};

/* It sees no file of a client's until `ask` is set. */
struct work work_begin(struct job *job, int socket, int pch);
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

uint64_t work_clock_us(void);
uint64_t work_cpu_us(void);

/* Searches what a compile gave for a text that must not have reached it. */

/* Whether an output has `text`, in narrow or wide characters. The log is not searched. */
bool outcome_shows(const struct outcome *outcome, struct bytes text);
