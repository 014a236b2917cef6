#include "daemon/build/linkable.h"

#include "daemon/build/translate.h"

/* What no quick question to a library shows: an option fails only once code is generated, or is
 * taken and does nothing. tests/e2e/test_jit_options.py holds each row against the real tools. */
static const struct gap {
    enum jit_key key;
    unsigned first, last; /* releases */
    unsigned stages;
    bool relocatable_only;
} gaps[] = {
    {JIT_MAX_THREADS_PER_BLOCK, 1200, 1202, STAGE_ASSEMBLY, false},
    {JIT_MIN_CTA_PER_SM, 1200, 1202, STAGE_ASSEMBLY, false},
    {JIT_OVERRIDE_DIRECTIVE_VALUES, 1200, 1203, STAGE_ASSEMBLY, false},
    {JIT_DEVICE_STACK_PROTECTOR, 1200, 1205, STAGE_ASSEMBLY, false},
    {JIT_JUMP_TABLE_DENSITY, 1200, 1202, STAGE_SOURCE, false},
    /* It crashes. */
    {JIT_KERNELS_USED, 1200, 1200, STAGE_LTO, false},
    {JIT_VARIABLES_USED, 1200, 1200, STAGE_LTO, false},
    /* The assembler ignores these. */
    {JIT_CACHE_MODE, 1204, 1205, STAGE_ASSEMBLY, false},
    {JIT_POSITION_INDEPENDENT_CODE, 1305, 1305, STAGE_ASSEMBLY, true},
};

bool linkable_check(const struct plan *plan, struct error *error)
{
    const struct report *toolkit = plan->resources.toolkit;
    if (plan->request->emit != EMIT_RELOCATABLE || !toolkit->linker_limits.no_relocatable_output)
        return true;
    error_set(error, CODE_BAD_REQUEST,
              "emit relocatable needs a link for these inputs, and nvJitLink %u.%u cannot link to "
              "a relocatable cubin",
              toolkit->linker_version / 100, toolkit->linker_version % 100);
    return error_hint(error, "emit relocatable for each source alone, or use CUDA 13");
}

static bool refuse(enum jit_key key, const char *tool, unsigned release, const char *when,
                   struct error *error)
{
    error_set(error, CODE_BAD_REQUEST, "the JIT option %s does not work with %s %u.%u%s",
              jit_options[key].name, tool, release / 100, release % 100, when);
    return error_hint(error, "leave it out, or use another release of CUDA");
}

/* The cache mode none, and false for a boolean, ask for what a tool does that ignores them. */
static bool asks_for_anything(const struct request *request, enum jit_key key)
{
    enum jit_type type = jit_options[key].type;
    return translate_is_on(request, key) &&
           (request->jit[key].number || (type != JIT_CHOICE && type != JIT_BOOLEAN));
}

static bool check_gaps(const struct request *request, const char *tool, unsigned release,
                       unsigned stages, bool relocatable, struct error *error)
{
    for (const struct gap *gap = gaps; gap < gaps + COUNT(gaps); gap++) {
        if (release < gap->first || release > gap->last || !(gap->stages & stages) ||
            (gap->relocatable_only && !relocatable) || !asks_for_anything(request, gap->key))
            continue;
        const char *when = gap->relocatable_only      ? " for code that is to be linked without lto"
                           : gap->stages == STAGE_LTO ? " under lto"
                                                      : "";
        return refuse(gap->key, tool, release, when, error);
    }
    return true;
}

bool linkable_check_options(const struct plan *plan, const struct target *target, unsigned compiled,
                            unsigned linked, struct error *error)
{
    const struct request *request = plan->request;
    const struct report *toolkit = plan->resources.toolkit;
    bool relocatable = !plan->lto && (target->linked || request->emit == EMIT_RELOCATABLE ||
                                      request->inputs->source.relocatable);
    if (!check_gaps(request, "NVRTC", toolkit->version, compiled, relocatable, error))
        return false;
    if (plan->driver_links)
        return true;
    for (int key = 0; key < JIT_COUNT; key++)
        if (toolkit->linker_limits.lacks_option[key] && jit_options[key].stages & linked &&
            translate_is_on(request, key))
            return refuse(key, "nvJitLink", toolkit->linker_version, "", error);
    return check_gaps(request, "nvJitLink", toolkit->linker_version, linked, relocatable, error);
}
