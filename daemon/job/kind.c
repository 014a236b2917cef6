#include "daemon/job/kind.h"

#include <assert.h>

#include "daemon/job/job.h"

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

static const char *first_version(const struct job *job, struct toolchain toolchain)
{
    (void)job, (void)toolchain;
    return "cupj key 1";
}

/* Under version 1, a compile could inherit options from the one before it on its worker. Under
 * version 2, namesakes in two folders were never one file. Under version 3, a value could come from
 * the name of another random folder. */
static const char *compile_version(const struct job *job, struct toolchain toolchain)
{
    (void)toolchain;
    if (job->flags & JOB_ANY_FOLDER)
        return "cupj key 4";
    return job_has_namesakes(job) ? "cupj key 3" : "cupj key 2";
}

/* Under version 1, a result could be cut off by a full disk, or be another container's. */
static const char *program_version(const struct job *job, struct toolchain toolchain)
{
    (void)job, (void)toolchain;
    return "cupj key 2";
}

/* Under version 1, both linkers were given containers whole, and skipped parts of some. */
static bool unpacks_an_input(const struct job *job)
{
    for (size_t i = 0; i < job->part_count; i++)
        if (job->parts[i].needs_unpacking)
            return true;
    return false;
}

/* Under version 1, nvJitLink 12 could drop a fatbin or accept a symbol that LTO-IR and other code
 * both define, 12.0 could link freed memory, and from 13.4 LTO left a line of its own in the log.
 */
static bool is_mended_link(const struct job *job, const struct report *toolkit)
{
    unsigned version = toolkit->linker_version;
    bool lto = job->flags & JOB_LTO;
    if (version >= 1300)
        return lto && version >= 1304 && !strings_have(&job->options, "-verbose");
    for (size_t i = 0; i < job->part_count; i++) {
        enum input_type type = job->parts[i].type;
        if (type == INPUT_FATBIN || (type == INPUT_OBJECT && version == 1200) ||
            (lto && type != INPUT_LTOIR && type != INPUT_LIBRARY))
            return true;
    }
    return false;
}

static const char *link_version(const struct job *job, struct toolchain toolchain)
{
    return is_mended_link(job, toolchain.toolkit) || unpacks_an_input(job) ? "cupj key 2"
                                                                           : "cupj key 1";
}

static const char *driver_link_version(const struct job *job, struct toolchain toolchain)
{
    (void)toolchain;
    return unpacks_an_input(job) ? "cupj key 2" : "cupj key 1";
}

/* clang-format off */
static const struct kind kinds[] = {
    [JOB_COMPILE] = {IN_SANDBOX, RUNS_COMPILES, identify_nvrtc_and_headers, compile_version,
                     .asks_for_files = true, .toolkit_headers = true, .mends_text = true,
                     .lowers_names = true, .uses_pch = true, .pch_job = JOB_PRECOMPILE},
    [JOB_EXACT_COMPILE] = {IN_SANDBOX, RUNS_COMPILES, identify_nvrtc, compile_version,
                           .asks_for_files = true,
                           .lowers_names = true, .uses_pch = true, .pch_job = JOB_EXACT_PRECOMPILE},
    [JOB_LINK] = {IN_SANDBOX, RUNS_LINKS, identify_linker, .key_version = link_version},
    [JOB_BUNDLE] = {IN_SANDBOX, RUNS_UNCOUNTED, identify_linker, .key_version = first_version},
    [JOB_DRIVER_LINK] = {ON_GPU, RUNS_LINKS, identify_driver, .key_version = driver_link_version},
    [JOB_VERIFY] = {.runs_in = ON_GPU},
    [JOB_ACTION] = {IN_CLIENT, RUNS_UNCOUNTED, identify_nothing, .key_version = program_version},

    /* The daemon's own. Precompiled headers have a store of their own, nvrtc/pch_store.c. */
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
