#include "daemon/build/build.h"

#include <string.h>

#include "daemon/base/strings.h"
#include "daemon/build/diagnose.h"
#include "daemon/build/targets.h"
#include "daemon/toolkit/toolkits.h"

static void advance(struct build *build);

static void on_step_done(struct step *step)
{
    struct build *build = step->context;
    build->running--;
    advance(build);
}

static struct step *start_step(struct build *build, struct job *job)
{
    struct fork_server *servers[WORKER_PLACES] = {
        [IN_SANDBOX] = build->toolkit, [ON_GPU] = build->driver};
    struct step *step = arena_zeroed(build->request->arena, 1, sizeof *step);
    *step = (struct step){.service = build->service,
                          .origin = &build->origin,
                          .server = servers[kind_of(job)->runs_in],
                          .toolchain = {&build->toolkit->report, &build->driver->report},
                          .job = job,
                          .done = on_step_done,
                          .context = build};
    build->steps[build->step_count++] = step;
    build->running++;
    step_start(step);
    return step;
}

static void release_server(void *server)
{
    fork_server_release(server);
}

static struct fork_server *keep(const struct build *build, struct fork_server *server)
{
    arena_own(build->request->arena, release_server, fork_server_hold(server));
    return server;
}

static void on_toolkits_changed(struct deferred *deferred)
{
    struct build *build = OWNER(deferred, struct build, deferred);
    build->running--;
    advance(build);
}

/* NULL with no error means that the toolkits have yet to change. */
static struct fork_server *choose_toolkit(struct build *build)
{
    struct service *service = build->service;
    const char *wanted = build->request->toolkit;
    if (!wanted || !text_starts_with(wanted, USER_TOOLKIT_PREFIX)) {
        struct toolkit *toolkit =
            toolkits_choose(&service->toolkits, wanted, build->began_at, &build->error);
        return toolkit ? toolkit->server : NULL;
    }
    if (build->request->exact)
        return uploads_server(&service->uploads, &build->origin.client->tenant, wanted,
                              &build->error);
    /* What such a library makes goes back to its user, and never on to a linker or a GPU. */
    error_set(&build->error, CODE_DENIED,
              "an NVRTC that a client has brought makes only exact builds");
    return NULL;
}

static void make_plan(struct build *build)
{
    struct service *service = build->service;
    const struct request *request = build->request;
    struct fork_server *toolkit = choose_toolkit(build);
    if (build->error.code != CODE_OK)
        return;
    if (!toolkit || (!request->exact && plan_needs_gpus(request, &toolkit->report) &&
                     !gpus_known(&service->gpus))) {
        build->stage--;
        build->running++;
        defer_until(&service->toolkits.changed, &build->deferred, on_toolkits_changed);
        return;
    }
    build->toolkit = keep(build, toolkit);
    build->driver = keep(build, service->toolkits.driver.server);
    struct resources resources = {&build->toolkit->report, &build->driver->report, &service->gpus,
                                  service->config->gpu != GPU_OFF, build->placed};
    build->plan = (struct plan){.request = request, .resources = resources};
    if (request->exact)
        exact_plan(&build->plan);
    else if (!plan_make(&build->plan, &build->error))
        return;
    size_t targets = build->plan.target_count;
    build->images = arena_zeroed(request->arena, targets, sizeof *build->images);
    build->image_count = targets;
    /* Each target has its compiles, a link and a verification, and all share one bundle. */
    size_t most_steps = targets * (request->input_count + 2) + 1;
    build->steps = arena_zeroed(request->arena, most_steps, sizeof(struct step *));
}

static void compile(struct build *build)
{
    for (size_t t = 0; t < build->plan.target_count; t++)
        for (size_t i = 0; i < build->request->input_count; i++)
            if (build->plan.targets[t].compiles[i])
                start_step(build, build->plan.targets[t].compiles[i]);
}

static void start_again(struct build *build)
{
    build->stage = build->stage_start = build->step_count = 0;
}

static void check_place(struct build *build)
{
    for (size_t i = 0; i < build->step_count && !build->placed; i++) {
        build->placed = build->steps[i]->outcome->flags & OUTCOME_NEEDS_PLACE;
        if (build->placed)
            start_again(build);
    }
}

static struct part part_of(const struct step *step, const char *name)
{
    static const enum input_type types[OUTPUT_COUNT] = {[OUTPUT_CUBIN] = INPUT_CUBIN,
                                                        [OUTPUT_PTX] = INPUT_PTX,
                                                        [OUTPUT_LTOIR] = INPUT_LTOIR,
                                                        [OUTPUT_OTHER] = INPUT_FATBIN};
    return (struct part){types[step->job->output], name, step->entry->outcome.image,
                         .digest = step->entry->image_digest};
}

static void link_targets(struct build *build)
{
    const struct request *request = build->request;
    struct step **compiled = build->steps;
    for (size_t t = 0; t < build->plan.target_count && build->error.code == CODE_OK; t++) {
        const struct target *target = &build->plan.targets[t];
        struct image *image = &build->images[t];
        struct part *parts = arena_zeroed(request->arena, request->input_count, sizeof *parts);
        bool linked = target->linked;
        for (size_t i = 0; i < request->input_count; i++) {
            const struct input *input = &request->inputs[i];
            const struct step *step = target->compiles[i] ? *compiled++ : NULL;
            parts[i] = step ? part_of(step, input->part.name) : input->part;
            image->kernels = step ? step->entry->kernels : input->kernels;
            linked |= step && step->entry->relocatable && request->emit != EMIT_RELOCATABLE;
        }
        image->arch = arena_text(request->arena, bytes_of(arch_name(target->arch).text));
        image->part = parts[0];
        struct job *job = linked ? plan_link(&build->plan, target, parts, &build->error) : NULL;
        if (job)
            image->maker = start_step(build, job);
    }
}

static void take_images(struct build *build)
{
    for (struct image *image = build->images; image < build->images + build->image_count; image++) {
        if (image->maker) {
            image->part = part_of(image->maker, image->arch);
            if (image->part.type != INPUT_FATBIN)
                image->kernels = image->maker->entry->kernels;
        }
    }
}

static void check_images(struct build *build)
{
    const struct request *request = build->request;
    char warning[256];
    for (size_t i = 0; i < build->image_count; i++) {
        const struct image *image = &build->images[i];
        bool loadable = request->emit != EMIT_RELOCATABLE && request->emit != EMIT_LTOIR;
        if (!image->part.data.size)
            error_set(&build->error, CODE_COMPILE_FAILED, "the options leave no %s to return",
                      emit_words[request->emit]);
        else if (!image->kernels.count && request->jit[JIT_KERNELS_USED].given)
            error_set(&build->error, CODE_LINK_FAILED,
                      "no kernel's name contains %s, so kernels_used would leave none",
                      request->jit[JIT_KERNELS_USED].list.items[0]);
        else if (driver_is_too_old(build->driver, &build->toolkit->report,
                                   image->part.type == INPUT_PTX, warning))
            build->warning = arena_text(request->arena, bytes_of(warning));
        else if (!image->kernels.count && loadable)
            build->warning = "the image has no kernels: a template needs a name expression, and "
                             "device functions need emit relocatable";
    }
}

static void bundle(struct build *build)
{
    if (build->request->emit != EMIT_FATBIN)
        return;
    struct job *job = job_new(build->request->arena, JOB_BUNDLE, build->image_count);
    job->output = OUTPUT_OTHER;
    struct image *first = build->images;
    for (size_t i = 0; i < build->image_count; i++) {
        job->parts[i] = build->images[i].part;
        job->parts[i].name = build->images[i].arch;
        if (i > 0)
            first->arch = arena_printf(job->arena, "%s,%s", first->arch, build->images[i].arch);
    }
    build->image_count = 1;
    first->maker = start_step(build, job);
}

static void verify(struct build *build)
{
    const struct plan *plan = &build->plan;
    size_t targets_each = plan->target_count / build->image_count;
    for (size_t i = 0; i < build->image_count && build->request->verify; i++) {
        struct image *image = &build->images[i];
        const struct device *device =
            targets_device(plan, &plan->targets[i], targets_each, &build->error);
        if (!device)
            return;
        struct job *job = job_new(build->request->arena, JOB_VERIFY, 1);
        job->parts[0] = image->part;
        job->device = arena_text(job->arena, bytes_of(device->uuid));
        for (size_t k = 0; k < image->kernels.count; k++)
            strings_add(&job->names, job->arena, image->kernels.items[k].name);
        image->verification = start_step(build, job);
    }
}

static void (*const stages[])(struct build *) = {make_plan,    compile,     check_place,
                                                 link_targets, take_images, check_images,
                                                 bundle,       take_images, verify};

static bool has_stages_left(const struct build *build)
{
    return build->stage < COUNT(stages) &&
           !(build->request->exact && stages[build->stage] == link_targets);
}

static void note_failures(struct build *build)
{
    for (; build->stage_start < build->step_count && build->error.code == CODE_OK;
         build->stage_start++) {
        const struct step *step = build->steps[build->stage_start];
        if (step->error)
            build->error = *step->error;
        else if (step->entry->outcome.code != CODE_OK)
            diagnose(step->job, step->outcome, &build->error);
    }
}

/* The death of a fork server takes jobs with it that had no part in it. */
static void restart_if_orphaned(struct build *build)
{
    if (build->error.code == CODE_OK || build->restarted || !build->step_count)
        return;
    if (build->toolkit->state == FORK_SERVER_BROKEN ||
        (build->driver->state == FORK_SERVER_BROKEN && build->driver->stale)) {
        build->restarted = true;
        build->began_at = loop_now();
        build->error.code = CODE_OK;
        start_again(build);
    }
}

static void report(struct deferred *deferred)
{
    struct build *build = OWNER(deferred, struct build, deferred);
    build->done(build);
}

/* Goes through stages until one has something to wait for. */
static void advance(struct build *build)
{
    while (!build->running) {
        note_failures(build);
        restart_if_orphaned(build);
        if (build->error.code != CODE_OK || !has_stages_left(build)) {
            defer(&build->deferred, report);
            return;
        }
        stages[build->stage++](build);
    }
}

void build_start(struct build *build)
{
    build->began_at = loop_now();
    advance(build);
}

void build_cancel(struct build *build)
{
    defer_cancel(&build->deferred);
    for (size_t i = 0; i < build->step_count; i++)
        step_cancel(build->steps[i]);
}

bool build_repeats(const struct build *build, size_t step)
{
    const struct plan *plan = &build->plan;
    if (step < plan->target_count * plan->source_count) /* the compiles come first, by target */
        return plan->targets[step / plan->source_count].repeated;
    for (size_t t = 0; t < build->image_count; t++)
        if (build->images[t].maker == build->steps[step])
            return plan->targets[t].repeated;
    return false;
}

struct summary build_summary(const struct build *build)
{
    struct summary summary = {.tier = TIER_MEMORY};
    size_t counted = 0;
    for (size_t i = 0; i < build->step_count; i++) {
        const struct step *step = build->steps[i];
        if (!kind_is_cached(kind_of(step->job)))
            continue;
        counted++;
        if (step->entry && !build_repeats(build, i)) {
            summary.wall_us += step->entry->outcome.wall_us;
            summary.cpu_us += step->entry->outcome.cpu_us;
        }
        summary.tier = step->tier > summary.tier ? step->tier : summary.tier;
        if (step->tier == TIER_MISS && !summary.miss)
            summary.miss = step;
        summary.no_pch = summary.no_pch ? summary.no_pch : step->no_pch;
    }
    if (!counted)
        summary.tier = TIER_MISS;
    return summary;
}

/* Wherever a step's entry came from, this client has served or confirmed each file of its manifest.
 * So the list is whole, and tells the client of no path that it has not been asked about. */
void build_dependencies(const struct build *build, struct buffer *out)
{
    struct string_set listed = {0};
    for (size_t i = 0; i < build->step_count; i++) {
        const struct manifest *manifest = &build->steps[i]->entry->manifest;
        for (size_t n = 0; n < manifest->count; n++) {
            const char *path = manifest->items[n].path;
            bool is_file = manifest->items[n].kind == STAMP_FILE && *basename(path);
            if (is_file && string_set_add(&listed, path))
                buffer_add_string(out, path);
        }
    }
    string_set_free(&listed);
}

void build_reason(const struct summary *summary, struct buffer *out)
{
    const struct step *miss = summary->miss;
    if (miss && miss->changed)
        buffer_printf(out, "changed: %s", miss->changed);
    else if (miss && miss->entry && miss->entry->outcome.code == CODE_OK &&
             miss->entry->outcome.flags & OUTCOME_VOLATILE)
        buffer_add_text(out, "uses the clock");
    else
        buffer_add_text(out, "new");
}
