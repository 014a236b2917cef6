/* The compiles that are measured, and the ways to make them. */
#pragma once

#include <stdbool.h>

#include "tests/bench/daemon.h"

/* The CUDA sources that the benchmark compiles. */

struct kernel {
    const char *name;
    const char *includes;
    const char *code; /* depends on the constant `variant` */
    unsigned repeats; /* how many compiles in a row give a steady time */
};

extern const struct kernel kernel_small, kernel_fp16, kernel_cub, kernel_thrust, kernel_groups,
    kernel_curand;
/* Compiles at once, to an image of a quarter of a MiB. */
extern const struct kernel kernel_bulky;

/* The CUB kernel after a typedef, and after WARNING_HEADER, which has to be in the current folder.
 */
extern const struct kernel kernel_cub_typedef, kernel_cub_warning;
#define WARNING_HEADER "warns.h"

/* `variant` is that constant's value. The caller frees the text. */
char *kernel_source(const struct kernel *kernel, const char *first_line, const char *variant);

/* NVRTC in this process: the baseline. */

/* Whether it is `major`.`minor` or later. */
bool nvrtc_is_at_least(int major, int minor);

/* One kernel, built the same way by cupj and by NVRTC in this process. */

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

/* NVRTC with NVIDIA's cache switched on. That takes the driver, which would change every other
 * compile in the process, so it runs in a child. */

/* Forks the child. Call it before NVRTC is loaded; the child loads nothing until it is asked. */
void nvidia_cache_start(const struct daemon *daemon);
/* Sets the time of a hit for the small kernel and returns NULL, or returns why there is none. */
const char *nvidia_cache_time_hit(double *seconds);
