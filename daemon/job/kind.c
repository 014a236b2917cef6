#include "daemon/job/kind.h"

#include <assert.h>

static void identify_nvrtc(const struct job *job, struct toolchain toolchain, struct hasher *hasher)
{
    (void)job;
    hasher_digest(hasher, &toolchain.toolkit->compiler);
}

static void identify_nvrtc_and_headers(const struct job *job, struct toolchain toolchain,
                                       struct hasher *hasher)
{
    hasher_digest(hasher, &toolchain.toolkit->compiler);
    hasher_digest(hasher, &toolchain.toolkit->headers);
    if (job->flags & JOB_TIMED)
        hasher_digest(hasher, &toolchain.toolkit->header_times);
}

/* NVRTC has a part in a link with LTO: see check_lto_duplicates(). */
static void identify_linker(const struct job *job, struct toolchain toolchain,
                            struct hasher *hasher)
{
    (void)job;
    hasher_digest(hasher, &toolchain.toolkit->compiler);
    hasher_digest(hasher, &toolchain.toolkit->linker);
}

/* The device runtime is still the toolkit's. */
static void identify_driver(const struct job *job, struct toolchain toolchain,
                            struct hasher *hasher)
{
    (void)job;
    hasher_digest(hasher, &toolchain.driver->compiler);
    hasher_digest(hasher, &toolchain.toolkit->linker);
}

/* The client's own key and manifest have its tools. */
static void identify_nothing(const struct job *job, struct toolchain toolchain,
                             struct hasher *hasher)
{
    (void)job, (void)toolchain, (void)hasher;
}

/* clang-format off */
static const struct kind kinds[] = {
    [JOB_COMPILE] = {IN_SANDBOX, RUNS_COMPILES, identify_nvrtc_and_headers,
                     .asks_for_files = true, .toolkit_headers = true, .mends_text = true,
                     .lowers_names = true, .uses_pch = true, .pch_job = JOB_PRECOMPILE},
    [JOB_EXACT_COMPILE] = {IN_SANDBOX, RUNS_COMPILES, identify_nvrtc,
                           .asks_for_files = true,
                           .lowers_names = true, .uses_pch = true, .pch_job = JOB_EXACT_PRECOMPILE},
    [JOB_LINK] = {IN_SANDBOX, RUNS_LINKS, identify_linker},
    [JOB_BUNDLE] = {IN_SANDBOX, RUNS_UNCOUNTED, identify_linker},
    [JOB_DRIVER_LINK] = {ON_GPU, RUNS_LINKS, identify_driver},
    [JOB_VERIFY] = {.runs_in = ON_GPU},
    [JOB_ACTION] = {IN_CLIENT, RUNS_UNCOUNTED, identify_nothing},

    /* The daemon's own. Precompiled headers have a store of their own, pch/store.c. */
    [JOB_PRECOMPILE] = {IN_SANDBOX, .asks_for_files = true, .toolkit_headers = true, .mends_text = true},
    [JOB_EXACT_PRECOMPILE] = {IN_SANDBOX, .asks_for_files = true},
    [JOB_PROBE] = {.runs_in = ON_GPU},
    [JOB_HOLD] = {.runs_in = ON_GPU},
};
/* clang-format on */

static_assert(COUNT(kinds) == JOB_KIND_COUNT, "each kind of job has a row");

const struct kind *kind_of(const struct job *job)
{
    return &kinds[job->kind];
}
