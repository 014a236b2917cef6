/* One compile's dealings with precompiled headers: which to use, whether to wait for one, and
 * whether to have one made. */
#pragma once

#include "daemon/files/check.h"
#include "daemon/pch/cut.h"
#include "daemon/pch/maker.h"
#include "daemon/pch/store.h"

struct pch_use {
    /* The caller sets these. */
    struct pch_store *store;
    struct stamps *stamps;
    struct task *task; /* the compile */
    /* If there is a header to use, it is then the task's `fd`, the task's job has the shortcut to
     * it, and its files are served. */
    void (*ready)(struct pch_use *use);

    struct tenant tenant;
    struct preamble preamble;
    struct digest families[MOST_STOPS]; /* the key at each of its stops */
    struct pch *chosen, *making;
    struct cut cut;      /* for the chosen one */
    size_t merged_bytes; /* of its files */
    bool offered;        /* the store has been told what this compile could use */
    const char *why;     /* it has to parse headers; or NULL */
    struct check check;
    struct deferred next;   /* to choose again, or to say that it is ready */
    struct timer *patience; /* NULL unless it is preparing */
};

/* ready() follows. Any kind of job may go through this. */
void pch_use_prepare(struct pch_use *use, const struct origin *origin);
/* If it is still preparing, it does without, and no longer needs `origin`. */
void pch_use_skip(struct pch_use *use);
/* How long it has been waiting for an answer from `origin`, or 0. */
uint64_t pch_use_waited_ms(const struct pch_use *use);

/* The compile has been queued; has been served a file. */
void pch_use_queued(struct pch_use *use);
void pch_use_fed(struct pch_use *use);
/* If it parsed much that a header could have spared it, returns why, in the job's arena. */
const char *pch_use_finished(struct pch_use *use, const struct outcome *outcome);
/* Throws away the header in use, which may be why the worker died. False if there was none. */
bool pch_use_revoke(struct pch_use *use);
/* No callback follows. Call it before the task is freed. */
void pch_use_clear(struct pch_use *use);
