/* All that the daemon has to know about a kind of job, as one row. */
#pragma once

#include "daemon/job/frames.h"
#include "daemon/job/job.h"

enum runs_in {
    IN_SANDBOX,    /* a fresh fork of the toolkit's server. It takes one of the --workers slots */
    ON_GPU,        /* the driver's worker that holds the context on the job's device */
    WORKER_PLACES, /* of those that have workers */
    IN_CLIENT      /* the client's own process. Its result is only that tenant's word */
};

/* The figures in `stats` that count started jobs. */
enum run_counter {
    RUNS_UNCOUNTED,
    RUNS_COMPILES,
    RUNS_LINKS,
    RUN_COUNTER_COUNT
};

/* What the fork servers of one build have reported. */
struct toolchain {
    const struct report *toolkit, *driver;
};

struct kind {
    enum runs_in runs_in;
    enum run_counter counter;

    /* A kind is cached, and joined while in flight, only if it has this. It hashes the tools that
     * the result depends on. */
    void (*identify)(const struct job *job, struct toolchain toolchain, struct hasher *hasher);

    bool asks_for_files;   /* of the client's. Its result then has a manifest */
    bool toolkit_headers;  /* it finds those and the stand-ins, unasked */
    bool mends_text;       /* a served file's BOM and lone CRs */
    bool lowers_names;     /* its outcome has a lowered name for each of the job's */
    bool uses_pch;         /* it may start from a precompiled header ... */
    enum job_kind pch_job; /* ... which a job of this kind makes */
};

const struct kind *kind_of(const struct job *job);

static inline bool kind_is_cached(const struct kind *kind)
{
    return kind->identify != NULL;
}
