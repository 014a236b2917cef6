/* A build takes a request through its stages: plan, compile, link, bundle, verify. Within a stage
 * the steps run in parallel. */
#pragma once

#include "daemon/build/plan.h"
#include "daemon/step/step.h"

struct image {
    const char *arch;
    struct part part;
    struct kernels kernels;
    const struct step *maker;        /* the link or the bundle, or NULL */
    const struct step *verification; /* or NULL */
};

struct build {
    /* The caller sets these. */
    struct service *service;
    const struct request *request;
    struct origin origin;
    void (*done)(struct build *build);

    /* The result. It lives in the request's arena. */
    struct error error;
    struct step **steps; /* in the order of their logs */
    size_t step_count;
    struct image *images;
    size_t image_count;
    const char *warning; /* or NULL */
    struct fork_server *toolkit, *driver;

    struct plan plan;
    size_t stage, stage_start; /* the next stage, and the first step of the last */
    size_t running;
    struct deferred deferred;
    uint64_t began_at;
    bool restarted; /* after its fork server died */
    bool placed;    /* see struct resources */
};

void build_start(struct build *build);
/* Ends a build that is not done. No callback follows. */
void build_cancel(struct build *build);

/* What the steps that can be cached come to. */
struct summary {
    enum tier tier;
    uint64_t wall_us, cpu_us;
    const struct step *miss; /* the first, or NULL */
    const char *no_pch;      /* the first that a step gives, or NULL */
};

/* Whether that step only does again what an earlier one does, for a repeated architecture. */
bool build_repeats(const struct build *build, size_t step);
struct summary build_summary(const struct build *build);
/* Adds the path of each file that a compile got from the client, once and with a NUL. The build
 * must have succeeded. */
void build_dependencies(const struct build *build, struct buffer *out);
/* Why it was a miss. */
void build_reason(const struct summary *summary, struct buffer *out);
