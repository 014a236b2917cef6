#include "tests/bench/job.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/nvrtc.h"
#include "tests/bench/system.h"

/* One build of a job, spelled out. */
struct build {
    char *source;
    const char *options[8];
    int option_count;
    char macro[32], folders[2][PATH_MAX];
};

static void add_option(struct build *build, const char *option)
{
    build->options[build->option_count++] = option;
}

static char *source_of(const struct job *job, unsigned serial)
{
    char first_line[32] = "", variant[16] = "TILE";
    if (job->novelty == NEW_DEFINE)
        snprintf(first_line, sizeof first_line, "#define TILE %u\n", serial);
    else if (job->novelty != NEW_OPTION)
        snprintf(variant, sizeof variant, "%u", job->novelty == NOTHING_NEW ? 1 : serial);
    if (job->novelty == NEW_OPENING)
        snprintf(first_line, sizeof first_line, "struct Own%u;\n", serial);
    return kernel_source(job->kernel, first_line, variant);
}

static void build_init(struct build *build, const struct job *job, const char *headers)
{
    static atomic_uint last_serial = 1;
    unsigned serial = ++last_serial;
    build->source = source_of(job, serial);
    build->option_count = 0;
    if (job->novelty == NEW_OPTION) {
        snprintf(build->macro, sizeof build->macro, "-DTILE=%u", serial);
        add_option(build, build->macro);
    }
    for (size_t i = 0; headers && i < COUNT(build->folders); i++) {
        snprintf(build->folders[i], PATH_MAX, "-I%s%s", headers, i ? "/cccl" : "");
        add_option(build, build->folders[i]);
    }
}

cupj_request *job_request(const struct job *job)
{
    struct build build;
    build_init(&build, job, job->headers);
    cupj_request *request = cupj_request_new();
    cupj_add_arch(request, ARCH);
    cupj_add_source(request, job->kernel->name, build.source);
    for (int i = 0; i < build.option_count; i++)
        cupj_add_option(request, build.options[i]);
    free(build.source);
    return request;
}

void job_miss(void *job)
{
    cupj_request *request = job_request(job);
    daemon_expect(((struct job *)job)->daemon->client, request, "miss", NULL);
    cupj_request_free(request);
}

static struct nvrtc_outcome compile(const struct job *job)
{
    struct build build;
    build_init(&build, job, job->headers ? job->headers : job->daemon->headers);
    add_option(&build, "-arch=" ARCH);
    if (job->aid != AID_CACHE && nvrtc_is_at_least(12, 9))
        add_option(&build, "--no-cache");
    if (job->aid == AID_PCH)
        add_option(&build, "-pch");
    struct nvrtc_outcome outcome =
        nvrtc_compile(job->kernel->name, build.source, build.options, build.option_count);
    free(build.source);
    return outcome;
}

static bool went_as_meant(const struct job *job, struct nvrtc_outcome outcome)
{
    return outcome.compiled &&
           (job->aid != AID_PCH || strstr(outcome.log, "using precompiled header"));
}

void job_compile(void *job)
{
    struct nvrtc_outcome outcome = compile(job);
    if (!went_as_meant(job, outcome))
        fail("NVRTC failed in this process:\n%s", outcome.log);
    free(outcome.log);
}

bool job_compiles(const struct job *job)
{
    struct nvrtc_outcome outcome = compile(job);
    bool success = went_as_meant(job, outcome);
    free(outcome.log);
    return success;
}

void job_warm_up(const struct daemon *daemon)
{
    struct job job = {.daemon = daemon, .kernel = &kernel_small};
    nvrtc_load(json_text(daemon->toolkit, "library"));
    job_compile(&job);
    job_miss(&job);
}

struct hit hit_prepare(const struct job *job)
{
    struct hit hit = {job->daemon->client, job_request(job)};
    daemon_expect(hit.client, hit.request, "miss", NULL);
    hit_fetch(&hit);
    return hit;
}

void hit_fetch(void *hit)
{
    const struct hit *self = hit;
    daemon_expect(self->client, self->request, "memory", NULL);
}
