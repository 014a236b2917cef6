#include "daemon/build/plan.h"

#include <string.h>

#include "daemon/build/jit.h"
#include "daemon/job/job.h"
#include "util/random_name.h"

static bool refuse(struct error *error, const char *message, const char *hint)
{
    error_set(error, CODE_BAD_REQUEST, "%s", message);
    return error_hint(error, "%s", hint);
}

static bool is_lone_source(const struct request *request)
{
    return request->input_count == 1 && request->inputs->part.type == INPUT_CUDA;
}

/* A finished cubin, alone, has nothing left to be done to it but verify. */
static bool is_finished(const struct request *request)
{
    return request->input_count == 1 && request->inputs->part.type == INPUT_CUBIN &&
           request->inputs->units->whole_program &&
           (request->emit == EMIT_CUBIN || request->emit == EMIT_FATBIN);
}

/* The version up to which nvJitLink reads this type, or 0 if that is not known. */
static unsigned newest_readable(const struct report *toolkit, enum input_type type)
{
    if (type == INPUT_CUBIN)
        return toolkit->linker_version;
    if (toolkit->linker_version != toolkit->version)
        return 0;
    return type == INPUT_PTX ? toolkit->ptx_version : toolkit->ltoir_version;
}

static const struct input *input_too_new(const struct request *request,
                                         const struct report *toolkit)
{
    for (const struct input *input = request->inputs;
         input < request->inputs + request->input_count; input++) {
        const struct code_unit *unit = input->units;
        unsigned newest = unit ? newest_readable(toolkit, unit->type) : 0;
        if (newest && unit->version > newest && !is_finished(request))
            return input;
    }
    return NULL;
}

bool plan_needs_gpus(const struct request *request, const struct report *toolkit)
{
    return request->verify || request->linker == LINKER_DRIVER || targets_are_native(request) ||
           !toolkit->linker_version || input_too_new(request, toolkit);
}

static bool choose_output(const struct plan *plan, struct target *target, struct error *error)
{
    enum emit emit = plan->request->emit;
    bool ptx = emit == EMIT_PTX || (emit == EMIT_FATBIN && target->arch.virtual);
    target->output = ptx ? OUTPUT_PTX : emit == EMIT_LTOIR ? OUTPUT_LTOIR : OUTPUT_CUBIN;
    if (target->output == OUTPUT_CUBIN && target->arch.virtual) {
        error_set(error, CODE_BAD_REQUEST, "%s is a virtual architecture, and gives no cubin",
                  arch_name(target->arch).text);
        struct arch real = {target->arch.number, target->arch.suffix, false};
        return error_hint(error, "change arch to %s, or emit to ptx", arch_name(real).text);
    }
    return true;
}

/* LTO is on if asked for, if an input can serve in no other way, or if several must become one PTX.
 */
static bool choose_lto(struct plan *plan, struct error *error)
{
    const struct request *request = plan->request;
    bool needed = false, possible = false, ptx = false;
    for (size_t t = 0; t < plan->target_count; t++)
        ptx |= plan->targets[t].output == OUTPUT_PTX;
    for (const struct input *input = request->inputs;
         input < request->inputs + request->input_count; input++) {
        bool has_ltoir = input->part.type == INPUT_CUDA;
        for (const struct code_unit *unit = input->units; unit; unit = unit->next)
            has_ltoir |= unit->type == INPUT_LTOIR;
        needed |= input->source.lto || targets_take(input, plan->targets->arch, INPUT_LTOIR);
        possible |= has_ltoir;
        if (ptx && !has_ltoir) {
            error_set(error, CODE_BAD_REQUEST,
                      "PTX can be made from CUDA source and LTO-IR only, and %s is %s",
                      input->part.name, input_type_words[input->part.type]);
            return error_hint(error, "emit a cubin");
        }
    }
    needed |= ptx && !is_lone_source(request);
    if (needed && request->jit[JIT_LTO].given && !request->jit[JIT_LTO].number)
        return refuse(error,
                      "the JIT option lto is false, but these inputs can only be linked with it",
                      "leave lto out");
    plan->lto = needed || (possible && request->jit[JIT_LTO].number);
    return true;
}

static bool check_emit(const struct plan *plan, struct error *error)
{
    const struct request *request = plan->request;
    if (request->emit == EMIT_LTOIR && !is_lone_source(request))
        return refuse(error, "emit ltoir takes one CUDA source and nothing else",
                      "make a request for each source");
    if (request->emit == EMIT_RELOCATABLE && plan->lto)
        return refuse(error,
                      "emit relocatable does not go with lto, which drops what no kernel calls",
                      "emit ltoir");
    if (request->verify && (request->emit == EMIT_LTOIR || request->emit == EMIT_RELOCATABLE))
        return refuse(error, "verify needs an image that can be loaded",
                      "emit cubin, ptx or fatbin");
    if (request->emit == EMIT_FATBIN && !plan->resources.toolkit->has_fatbin) {
        error_set(error, CODE_UNAVAILABLE,
                  "emit fatbin needs nvFatbin, and the toolkit has no libnvfatbin beside %.500s",
                  plan->resources.toolkit->library);
        return error_hint(
            error, "install it (CUDA 12.4 or later), or emit one cubin for each architecture");
    }
    return true;
}

static bool choose_linker(struct plan *plan, struct error *error)
{
    const struct request *request = plan->request;
    const struct resources *resources = &plan->resources;
    bool cubins = request->emit != EMIT_RELOCATABLE && !plan->lto;
    for (size_t t = 0; t < plan->target_count; t++)
        cubins &= plan->targets[t].output == OUTPUT_CUBIN;
    if (request->linker == LINKER_DRIVER) {
        plan->driver_links = true;
        return cubins ||
               refuse(error, "the driver's linker makes finished cubins only, and does no lto",
                      "use the linker nvjitlink");
    }
    const struct input *too_new = input_too_new(request, resources->toolkit);
    unsigned linker = resources->toolkit->linker_version;
    plan->driver_links = (too_new || !linker) && request->linker == LINKER_ANY && cubins &&
                         resources->contexts && resources->gpus->count &&
                         resources->driver->version > linker;
    if (!too_new || plan->driver_links)
        return true;
    const struct code_unit *unit = too_new->units;
    unsigned newest = newest_readable(resources->toolkit, unit->type);
    const char *of = unit->type == INPUT_CUBIN ? "a cubin from CUDA"
                     : unit->type == INPUT_PTX ? "PTX of version"
                                               : "LTO-IR of version";
    error_set(error, CODE_LINK_FAILED, "%s is %s %u.%u, and nvJitLink %u.%u reads up to %u.%u",
              too_new->part.name, of, unit->version / 100, unit->version % 100, linker / 100,
              linker % 100, newest / 100, newest % 100);
    return error_hint(error, "give the daemon a newer toolkit, or build that input with this one");
}

static bool check_linkable(const struct input *input, struct arch arch, struct error *error)
{
    const char *dropped = input->source.whole_program ? input->part.name : NULL;
    for (const struct code_unit *unit = input->units; unit && !dropped; unit = unit->next)
        if (unit->whole_program && arch_serves(unit->arch, arch.number))
            dropped = unit->module->name;
    if (!dropped)
        return true;
    error_set(error, CODE_BAD_REQUEST, "%s is not relocatable, and the linker would drop it",
              dropped);
    return error_hint(error,
                      "build it with emit relocatable; with nvcc or NVRTC, that is -rdc=true");
}

static unsigned compile_stages(const struct plan *plan, const struct target *target)
{
    if (plan->lto || target->output == OUTPUT_LTOIR)
        return STAGE_SOURCE;
    return STAGE_SOURCE | STAGE_PTX | (target->output == OUTPUT_CUBIN ? STAGE_ASSEMBLY : 0);
}

static unsigned link_stages(const struct plan *plan, const struct target *target)
{
    bool assembles = plan->lto;
    for (size_t i = 0; i < plan->request->input_count; i++)
        assembles |= targets_take(&plan->request->inputs[i], target->arch, INPUT_PTX);
    unsigned stages = STAGE_LINK | (plan->lto ? STAGE_LTO : 0);
    return stages | (assembles && target->output == OUTPUT_CUBIN ? STAGE_ASSEMBLY : 0);
}

/* Whether it depends on the current folder's name that NVRTC takes two texts in memory for one. */
static bool may_name_one_file_twice(const struct job *job)
{
    bool goes_up = false;
    for (size_t i = 1; i < job->part_count; i++) {
        const char *name = job->parts[i].name;
        if ((name[0] == '/') != (job->parts[1].name[0] == '/') ||
            strcmp(basename(name), basename(job->parts[0].name)) == 0)
            return true;
        goes_up |= name[0] != '/' && strstr(name, "../");
    }
    return goes_up && job_has_namesakes(job);
}

/* A compile of `input` with its own options alone. */
static struct job *plan_source(const struct plan *plan, const struct input *input, bool timed,
                               bool lto)
{
    const struct request *request = plan->request;
    struct job *job = job_new(request->arena, JOB_COMPILE, 1 + input->header_count);
    job->parts[0] = input->part;
    for (size_t i = 0; i < input->header_count; i++)
        job->parts[1 + i] = input->headers[i];
    strings_add_all(&job->options, request->arena, &input->source.passed);
    job->names = input->names;
    job->has_utc_offset = request->has_utc_offset;
    job->utc_offset = request->utc_offset;
    job->flags = (timed || plan->resources.placed ? JOB_TIMED : 0) | (lto ? JOB_LTO : 0);
    if (request->cwd && (job->flags || may_name_one_file_twice(job)))
        job->cwd = request->cwd;
    return job;
}

static struct job *compile_job(const struct plan *plan, const struct target *target,
                               const struct input *input, struct error *error)
{
    const struct request *request = plan->request;
    struct arena *arena = request->arena;
    bool lto = plan->lto || target->output == OUTPUT_LTOIR;
    bool timed =
        input->source.timed || request->jit[JIT_DEBUG].number || request->jit[JIT_LINE_INFO].number;
    struct job *job = plan_source(plan, input, timed, lto);
    job->output = lto ? OUTPUT_LTOIR : target->output;
    job->arch = target->arch;
    job->arch.virtual |= job->output == OUTPUT_PTX; /* spares the assembler */
    strings_add_all(&job->client_folders, arena, &input->source.folders);
    if (input->part.name[0] == '/')
        strings_add(&job->client_folders, arena, arena_text(arena, job_folder(job)));

    char *arch = arena_zeroed(arena, 1, sizeof "-arch=" + sizeof(struct arch_name));
    stpcpy(stpcpy(arch, "-arch="), arch_name(job->arch).text);
    strings_add(&job->options, arena, arch);
    if (lto && !input->source.lto)
        strings_add(&job->options, arena, "-dlto");
    else if (!lto && (target->linked || request->emit == EMIT_RELOCATABLE) &&
             !input->source.relocatable)
        strings_add(&job->options, arena, "-rdc=true");
    else if (!lto && !input->source.relocatable && !input->source.whole_program)
        job->flags |= JOB_MAY_RELOCATE;
    return translate(request, TOOL_NVRTC, compile_stages(plan, target), &job->options, error)
               ? job
               : NULL;
}

/* Adds the stages that the target goes through to `stages`. */
static bool plan_target(const struct plan *plan, struct target *target, unsigned *stages,
                        struct error *error)
{
    const struct request *request = plan->request;
    bool link_wanted = plan->lto || request->linker == LINKER_DRIVER ||
                       (request->jit[JIT_KERNELS_USED].given && target->output == OUTPUT_CUBIN);
    target->linked = target->output != OUTPUT_LTOIR && !is_finished(request) &&
                     (link_wanted || !is_lone_source(request));
    target->compiles = arena_zeroed(request->arena, request->input_count, sizeof(struct job *));
    for (size_t i = 0; i < request->input_count; i++) {
        const struct input *input = &request->inputs[i];
        if (!targets_check_input(input, target->arch, error) ||
            ((target->linked || request->emit == EMIT_RELOCATABLE) &&
             !check_linkable(input, target->arch, error)))
            return false;
        if (input->part.type == INPUT_CUDA &&
            !(target->compiles[i] = compile_job(plan, target, input, error)))
            return false;
    }
    unsigned compiled = plan->source_count ? compile_stages(plan, target) : 0;
    unsigned linked = target->linked ? link_stages(plan, target) : 0;
    *stages |= compiled | linked;
    return translate_check_release(plan, target, compiled, linked, error);
}

bool plan_make(struct plan *plan, struct error *error)
{
    for (size_t i = 0; i < plan->request->input_count; i++)
        plan->source_count += plan->request->inputs[i].part.type == INPUT_CUDA;
    if (!targets_resolve(plan, error))
        return false;
    for (size_t t = 0; t < plan->target_count; t++)
        if (!choose_output(plan, &plan->targets[t], error))
            return false;
    if (!choose_lto(plan, error) || !check_emit(plan, error) || !choose_linker(plan, error))
        return false;
    unsigned stages = 0;
    for (size_t t = 0; t < plan->target_count; t++)
        if (!plan_target(plan, &plan->targets[t], &stages, error))
            return false;
    return translate_check(plan->request, stages, error);
}

/* The same library twice, as when a user passes libcudadevrt.a for each source, is fatal to a link.
 */
static size_t drop_repeated_libraries(struct part *parts, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        bool repeated = false;
        for (size_t j = 0; j < kept && parts[i].type == INPUT_LIBRARY; j++)
            repeated |= digest_equal(&parts[j].digest, &parts[i].digest);
        if (!repeated)
            parts[kept++] = parts[i];
    }
    return kept;
}

/* Code is generated in the link, so the sources' options for that go there, and hold for all of it.
 */
static bool add_lto_options(const struct request *request, struct job *job, struct error *error)
{
    const struct input *first = NULL;
    for (const struct input *input = request->inputs;
         input < request->inputs + request->input_count; input++) {
        if (input->part.type != INPUT_CUDA)
            continue;
        first = first ? first : input;
        const char *odd = strings_lacking(&first->source.for_lto, &input->source.for_lto);
        if (odd || (odd = strings_lacking(&input->source.for_lto, &first->source.for_lto))) {
            error_set(error, CODE_BAD_REQUEST,
                      "with lto, %s holds for the whole link, but only one of %s and %s has it",
                      odd, first->part.name, input->part.name);
            return error_hint(error, "give every source the same option");
        }
    }
    strings_add(&job->options, request->arena, "-lto");
    if (first)
        strings_add_all(&job->options, request->arena, &first->source.for_lto);
    return true;
}

static bool check_nvjitlink(const struct plan *plan, struct error *error)
{
    const struct report *toolkit = plan->resources.toolkit;
    if (!toolkit->linker_version) {
        error_set(error, CODE_UNAVAILABLE,
                  "this build needs a link, and the toolkit has no libnvJitLink beside %.500s",
                  toolkit->library);
        return error_hint(error,
                          "install nvJitLink, or let the daemon use a GPU for the driver's linker");
    }
    if (plan->request->emit != EMIT_RELOCATABLE || !toolkit->no_relocatable_output)
        return true;
    error_set(error, CODE_BAD_REQUEST,
              "emit relocatable needs a link for these inputs, and nvJitLink %u.%u cannot link to "
              "a relocatable cubin",
              toolkit->linker_version / 100, toolkit->linker_version % 100);
    return error_hint(error, "emit relocatable for each source alone, or use CUDA 13");
}

struct job *plan_link(const struct plan *plan, const struct target *target, struct part *parts,
                      struct error *error)
{
    const struct request *request = plan->request;
    struct job *job = job_new(request->arena, plan->driver_links ? JOB_DRIVER_LINK : JOB_LINK, 0);
    job->parts = parts;
    job->part_count = drop_repeated_libraries(parts, request->input_count);
    job->arch = target->arch;
    job->output = target->output;
    if (plan->driver_links) {
        const struct device *device = targets_device(plan, NULL, 0, error);
        if (!device)
            return NULL;
        job->device = arena_text(request->arena, bytes_of(device->uuid));
        job->runtime = arena_text(request->arena, bytes_of(plan->resources.toolkit->runtime));
    } else if (!check_nvjitlink(plan, error)) {
        return NULL;
    }
    job->flags = plan->lto ? JOB_LTO : 0;
    if (plan->lto && !add_lto_options(request, job, error))
        return NULL;
    if (target->output == OUTPUT_PTX)
        strings_add(&job->options, request->arena, "-ptx");
    if (request->emit == EMIT_RELOCATABLE)
        strings_add(&job->options, request->arena, "-r");
    enum tool tool = plan->driver_links ? TOOL_DRIVER : TOOL_NVJITLINK;
    return translate(request, tool, link_stages(plan, target), &job->options, error) ? job : NULL;
}

bool exact_check(struct request *request, struct error *error)
{
    struct input *input = request->inputs;
    if (request->input_count > 1 || input->part.type != INPUT_CUDA || request->archs.count ||
        request->emit || request->linker || request->verify ||
        !translate_check(request, 0, error)) {
        error_set(error, CODE_BAD_REQUEST,
                  "an exact build has one CUDA source, and no arch, emit, jit, linker or verify");
        return error_hint(error, "give NVRTC's own options instead");
    }
    if (!input->part.name)
        input->part.name = "default_program";
    input->part.digest = digest_of(input->part.data);
    for (size_t i = 0; i < input->header_count; i++)
        input->headers[i].digest = digest_of(input->headers[i].data);
    return options_read(&input->options, true, request->arena, &input->source, error);
}

/* Whether the source lies in a folder such as mkdtemp() makes. The key then leaves out its whole
 * folder, which must be spelled in the log as it is given. */
static bool has_random_folder(const char *path, const char *tmp)
{
    const char *end = strrchr(path, '/'),
               *start = end ? memrchr(path, '/', (size_t)(end - path)) : NULL;
    if (path[0] != '/' || !start)
        return false;
    struct bytes above = {path, (size_t)(start - path)}, temporary = bytes_of(tmp);
    while (temporary.size && tmp[temporary.size - 1] == '/')
        temporary.size--;
    bool is_temporary = tmp[0] == '/' && bytes_equal(above, temporary);
    return path_is_plain(bytes_of(is_temporary ? start : path)) &&
           name_is_random((struct bytes){start + 1, (size_t)(end - start) - 1}, above,
                          is_temporary);
}

void exact_plan(struct plan *plan)
{
    const struct request *request = plan->request;
    const struct input *input = request->inputs;
    struct job *job = plan_source(plan, input, input->source.timed, input->source.lto);
    if (!job->flags && has_random_folder(input->part.name, request->tmp ? request->tmp : "/tmp"))
        job->flags |= JOB_ANY_FOLDER;
    job->kind = JOB_EXACT_COMPILE;
    job->output = OUTPUT_NAMED;
    /* The daemon makes its own precompiled headers. An NVRTC that has none refuses these. */
    if (!plan->resources.toolkit->takes_pch_options)
        strings_add_all(&job->options, request->arena, &input->source.pch);
    plan->targets = arena_zeroed(request->arena, 1, sizeof *plan->targets);
    plan->targets->compiles = arena_zeroed(request->arena, 1, sizeof(struct job *));
    plan->targets->compiles[0] = job;
    plan->target_count = 1;
}
