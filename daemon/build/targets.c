#include "daemon/build/targets.h"

#include <stdio.h>
#include <string.h>

enum {
    FIRST_WITH_A = 90,
    FIRST_WITH_F = 100,
    FIRST_RELEASE_WITH_F = 1209
};

static bool is_native(const char *text)
{
    return strcasecmp(text, "native") == 0;
}

/* The request's own; or else what the first source that says anything says. */
static struct strings wanted_archs(const struct request *request)
{
    static const char *native = "native";
    for (size_t i = 0; i < request->input_count && !request->archs.count; i++)
        if (request->inputs[i].source.arch)
            return (struct strings){&request->inputs[i].source.arch, 1, 1};
    return request->archs.count ? request->archs : (struct strings){&native, 1, 1};
}

bool targets_are_native(const struct request *request)
{
    struct strings wanted = wanted_archs(request);
    for (size_t i = 0; i < wanted.count; i++)
        if (is_native(wanted.items[i]))
            return true;
    return false;
}

static bool hint_supported(const struct plan *plan, struct error *error)
{
    const struct report *toolkit = plan->resources.toolkit;
    struct buffer list = {0};
    for (size_t i = 0; i < toolkit->arch_count; i++)
        buffer_printf(&list, "%ssm_%u", i ? ", " : "", toolkit->archs[i]);
    size_t size = strlen(error->message);
    snprintf(error->message + size, sizeof error->message - size, "; NVRTC %s supports %s",
             toolkit->release, buffer_text(&list));
    buffer_free(&list);
    return error_hint(error, "name one of those as arch");
}

/* sm_90 and compute_90 give the same PTX. */
static bool is_same_work(const struct request *request, struct arch a, struct arch b)
{
    if (request->emit == EMIT_PTX && request->input_count == 1)
        a.virtual = b.virtual;
    return arch_equal(a, b);
}

static bool add_target(struct plan *plan, struct arch arch, const char *text, struct error *error)
{
    const struct report *toolkit = plan->resources.toolkit;
    bool supported = false;
    for (size_t i = 0; i < toolkit->arch_count; i++)
        supported |= toolkit->archs[i] == arch.number;
    if (!supported ||
        (arch.suffix && arch.number < (arch.suffix == 'a' ? FIRST_WITH_A : FIRST_WITH_F))) {
        error_set(error, CODE_BAD_REQUEST, "the architecture '%.64s' is not supported", text);
        return hint_supported(plan, error);
    }
    if (arch.suffix == 'f' && toolkit->version < FIRST_RELEASE_WITH_F) {
        error_set(error, CODE_BAD_REQUEST,
                  "the architecture '%.64s' is a family, and NVRTC %s has none", text,
                  toolkit->release);
        return error_hint(error, "use the suffix a or none, or CUDA 12.9 or later");
    }
    struct target target = {.arch = arch};
    for (size_t t = 0; t < plan->target_count; t++)
        target.repeated |= is_same_work(plan->request, plan->targets[t].arch, arch);
    if (!target.repeated || plan->request->emit != EMIT_FATBIN)
        plan->targets[plan->target_count++] = target;
    return true;
}

static const struct device *named_device(const struct plan *plan, struct error *error)
{
    const struct device *device = gpus_find(plan->resources.gpus, plan->request->device);
    if (!device) {
        error_set(error, plan->resources.gpus->count ? CODE_BAD_REQUEST : CODE_UNAVAILABLE,
                  "the daemon sees no GPU with the UUID %s", plan->request->device);
        error_hint(error,
                   "cupj-client devices lists them. A device's number means nothing to the daemon");
    }
    return device;
}

static bool add_native(struct plan *plan, struct error *error)
{
    const struct gpus *gpus = plan->resources.gpus;
    if (!gpus->count) {
        error_set(error, CODE_UNAVAILABLE, "the architecture native needs a GPU: %.300s",
                  gpus->problem);
        return hint_supported(plan, error);
    }
    const struct device *only = plan->request->device ? named_device(plan, error) : NULL;
    if (plan->request->device && !only)
        return false;
    size_t first = plan->target_count;
    for (const struct device *device = gpus->devices; device < gpus->devices + gpus->count;
         device++) {
        struct arch arch = {.number = device->arch};
        bool skip = only && device != only;
        for (size_t i = first; i < plan->target_count; i++)
            skip |= arch_equal(plan->targets[i].arch, arch);
        if (!skip && !add_target(plan, arch, arch_name(arch).text, error))
            return false;
    }
    return true;
}

/* NVRTC would let the last -arch win. */
static bool check_option(const struct plan *plan, const struct input *input, struct error *error)
{
    const char *text = input->source.arch;
    struct arch option = {0};
    if (!text || (is_native(text) && targets_are_native(plan->request)))
        return true;
    arch_parse(text, &option);
    for (size_t i = 0; i < plan->target_count; i++) {
        struct arch arch = plan->targets[i].arch;
        if (plan->request->emit == EMIT_PTX || plan->request->emit == EMIT_LTOIR)
            option.virtual = arch.virtual;
        if (!arch_equal(option, arch)) {
            error_set(error, CODE_BAD_REQUEST, "%s has the option -arch=%s, but arch is %s",
                      input->part.name, text, arch_name(arch).text);
            return error_hint(error, "drop the -arch option, or change arch to match it");
        }
    }
    return true;
}

bool targets_resolve(struct plan *plan, struct error *error)
{
    const struct request *request = plan->request;
    struct strings wanted = wanted_archs(request);
    size_t most =
        wanted.count * (targets_are_native(request) ? plan->resources.gpus->count + 1 : 1);
    plan->targets = arena_zeroed(request->arena, most, sizeof *plan->targets);
    for (size_t i = 0; i < wanted.count; i++) {
        struct arch arch = {0};
        arch_parse(wanted.items[i], &arch);
        if (!(is_native(wanted.items[i]) ? add_native(plan, error)
                                         : add_target(plan, arch, wanted.items[i], error)))
            return false;
    }
    for (size_t i = 0; i < request->input_count; i++)
        if (!check_option(plan, &request->inputs[i], error))
            return false;
    return true;
}

/* The unit that a linker takes from the module that starts with `first`, or NULL. */
static const struct code_unit *chosen_unit(const struct code_unit *first, struct arch arch)
{
    const struct code_unit *best = NULL, *end = image_next_module(first);
    for (const struct code_unit *unit = first; unit != end; unit = unit->next)
        if (arch_serves(unit->arch, arch.number) &&
            (!best || unit->type == INPUT_CUBIN || best->type == INPUT_LTOIR))
            best = unit;
    return best;
}

bool targets_take(const struct input *input, struct arch arch, enum input_type type)
{
    for (const struct code_unit *first = input->units; first; first = image_next_module(first)) {
        const struct code_unit *unit = chosen_unit(first, arch);
        if (unit && unit->type == type)
            return true;
    }
    return false;
}

bool targets_check_input(const struct input *input, struct arch arch, struct error *error)
{
    const struct code_unit *first = input->units;
    while (first && chosen_unit(first, arch))
        first = image_next_module(first);
    if (!first)
        return true;
    struct buffer have = {0};
    const struct code_unit *end = image_next_module(first);
    for (const struct code_unit *unit = first; unit != end && have.size < 200; unit = unit->next) {
        struct arch shown = unit->arch;
        shown.virtual &= input->part.type != INPUT_PTX; /* as its .target has it */
        buffer_printf(&have, "%s%s", have.size ? ", " : "", arch_name(shown).text);
    }
    error_set(error, CODE_LINK_FAILED, "%s is for %s, and cannot serve %s", first->module->name,
              buffer_text(&have), arch_name(arch).text);
    buffer_free(&have);
    return error_hint(error, "build that input for %s, or change arch", arch_name(arch).text);
}

static bool can_load(const struct device *device, const struct target *targets, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct arch arch = targets[i].arch;
        arch.virtual = targets[i].output == OUTPUT_PTX;
        if (arch_serves(arch, device->arch))
            return true;
    }
    return count == 0;
}

const struct device *targets_device(const struct plan *plan, const struct target *targets,
                                    size_t count, struct error *error)
{
    const struct gpus *gpus = plan->resources.gpus;
    const char *purpose = count ? "verify" : "the driver's linker";
    if (!gpus->count || !plan->resources.contexts) {
        error_set(error, CODE_UNAVAILABLE, "%s needs a GPU: %.600s", purpose,
                  gpus->count ? "the daemon runs with --gpu off" : gpus->problem);
        error_hint(error, "build without %s", purpose);
        return NULL;
    }
    const struct device *first = plan->request->device ? named_device(plan, error) : gpus->devices;
    if (!first)
        return NULL;
    const struct device *end = first + (plan->request->device ? 1 : gpus->count), *best = NULL;
    for (const struct device *device = first; device < end; device++)
        if (can_load(device, targets, count) && (!best || (best->exclusive && !device->exclusive)))
            best = device;
    if (!best) {
        error_set(error, CODE_LINK_FAILED,
                  "the image is for %s, and cannot be loaded on %s, which is sm_%u",
                  arch_name(targets->arch).text, first->name, first->arch);
        error_hint(error, "build for sm_%u, or without verify", first->arch);
    }
    return best;
}
