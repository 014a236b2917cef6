/* One kernel, built the same way by cupj and by NVRTC in this process. */
#pragma once

#include "tests/bench/daemon.h"
#include "tests/bench/kernels.h"

#define ARCH "sm_90"

/* What sets one build of a job apart from all earlier ones. */
enum novelty {
    NEW_CODE,
    NEW_OPTION,  /* the code takes its constant from a -D */
    NEW_DEFINE,  /* or from a #define above the #include lines */
    NEW_OPENING, /* a declaration of its own comes first, so it shares no precompiled header */
    NOTHING_NEW
};

/* What NVRTC may keep between compiles. */
enum nvrtc_aid {
    AID_NONE, /* the fastest for new code, since a miss in NVIDIA's cache costs time */
    AID_PCH,
    AID_CACHE
};

struct job {
    const struct daemon *daemon;
    const struct kernel *kernel;
    const char *headers; /* a folder in place of the toolkit's, or NULL */
    enum novelty novelty;
    enum nvrtc_aid aid;
};

/* The caller frees the request. */
cupj_request *job_request(const struct job *job);
/* Actions on a job: a miss in the daemon, and a compile in this process. */
void job_miss(void *job);
void job_compile(void *job);
/* Whether NVRTC compiles the job, and with AID_PCH, whether it used a precompiled header. */
bool job_compiles(const struct job *job);
/* Loads NVRTC and gets its first compile out of the way; and likewise for the daemon's worker. */
void job_warm_up(const struct daemon *daemon);

/* A request that the daemon has in memory. */
struct hit {
    cupj_client *client;
    cupj_request *request;
};

/* The job must be new to the daemon, and have NOTHING_NEW. The caller frees the request. */
struct hit hit_prepare(const struct job *job);
/* An action on a hit. */
void hit_fetch(void *hit);
