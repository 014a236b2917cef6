#include "daemon/build/jit.h"

/* An SM has four partitions of this many registers, and hands them out to whole warps, eight at a
 * time for each thread. */
enum {
    PARTITIONS = 4,
    PARTITION_REGISTERS = 16384,
    WARP = 32,
    GRANULE = 8
};

/* The assembler would ignore the second of each pair. */
static const enum jit_key conflicts[][2] = {{JIT_MAX_REGISTERS, JIT_MAX_THREADS_PER_BLOCK},
                                            {JIT_MAX_REGISTERS, JIT_MIN_CTA_PER_SM},
                                            {JIT_THREADS_PER_BLOCK, JIT_MAX_THREADS_PER_BLOCK},
                                            {JIT_THREADS_PER_BLOCK, JIT_MIN_CTA_PER_SM}};

/* Whether the option asks for anything. A switch that is false does not. */
static bool is_on(const struct request *request, enum jit_key key)
{
    return request->jit[key].given &&
           (jit_options[key].type != JIT_SWITCH || request->jit[key].number);
}

static const char *what_it_needs(unsigned stages)
{
    if (stages == STAGE_SOURCE)
        return "CUDA source to work on";
    if (stages & STAGE_PTX)
        return "CUDA source or LTO-IR that becomes PTX or machine code";
    if (stages & STAGE_SOURCE)
        return stages & STAGE_ASSEMBLY ? "CUDA source, LTO-IR or PTX to work on"
                                       : "CUDA source or LTO-IR to work on";
    if (stages & STAGE_ASSEMBLY)
        return "source, LTO-IR or PTX that becomes machine code";
    return stages & STAGE_LTO ? "link-time optimisation (lto)" : "a link to a cubin";
}

bool translate_check(const struct request *request, unsigned stages, struct error *error)
{
    const struct jit_value *jit = request->jit;
    for (int key = 0; key < JIT_COUNT; key++)
        if (is_on(request, key) && !(jit_options[key].stages & stages))
            return error_set(error, CODE_BAD_REQUEST,
                             "the JIT option %s would have no effect on this build: it needs %s",
                             jit_options[key].name, what_it_needs(jit_options[key].stages));
    for (size_t i = 0; i < COUNT(conflicts); i++)
        if (jit[conflicts[i][0]].given && jit[conflicts[i][1]].given)
            return error_set(error, CODE_BAD_REQUEST,
                             "the JIT options %s and %s exclude each other: give one",
                             jit_options[conflicts[i][0]].name, jit_options[conflicts[i][1]].name);
    if (jit[JIT_MIN_CTA_PER_SM].given && !jit[JIT_MAX_THREADS_PER_BLOCK].given)
        return error_set(error, CODE_BAD_REQUEST,
                         "the JIT option min_cta_per_sm needs max_threads_per_block beside it");
    if (jit[JIT_DEBUG].number && jit[JIT_OPTIMIZATION_LEVEL].number)
        return error_set(
            error, CODE_BAD_REQUEST,
            "the JIT option debug turns optimisation off, so optimization_level must be 0");
    return true;
}

static unsigned register_limit(const struct jit_value *jit)
{
    unsigned limit = jit[JIT_MAX_REGISTERS].given ? jit[JIT_MAX_REGISTERS].number
                                                  : jit_options[JIT_MAX_REGISTERS].most;
    if (!jit[JIT_THREADS_PER_BLOCK].given)
        return limit;
    unsigned warps =
        (jit[JIT_THREADS_PER_BLOCK].number + WARP * PARTITIONS - 1) / (WARP * PARTITIONS);
    unsigned fitting = PARTITION_REGISTERS / (warps * WARP) / GRANULE * GRANULE;
    return fitting < limit ? fitting : limit;
}

static void add_text(const struct jit_option *option, const struct jit_value *value, enum tool tool,
                     struct arena *arena, struct strings *out)
{
    const char *text = tool == TOOL_NVRTC ? option->nvrtc : option->nvjitlink;
    bool in_words = tool == TOOL_NVRTC || (text && text_starts_with(text, "-Xptxas"));
    if (!text || (option->type == JIT_CHOICE && value->number == 0))
        return;
    for (size_t i = 0; i < value->list.count; i++)
        strings_add(out, arena, arena_printf(arena, "%s%s", text, value->list.items[i]));
    if (option->type == JIT_SWITCH)
        strings_add(out, arena, text);
    else if (option->type == JIT_CHOICE)
        strings_add(out, arena, arena_printf(arena, "%s%s", text, jit_cache_modes[value->number]));
    else if (option->type == JIT_BOOLEAN && in_words)
        strings_add(out, arena,
                    arena_printf(arena, "%s%s", text, value->number ? "true" : "false"));
    else if (option->type != JIT_LIST)
        strings_add(out, arena, arena_printf(arena, "%s%u", text, value->number));
}

bool translate(const struct request *request, enum tool tool, unsigned stages, struct strings *out,
               struct error *error)
{
    const struct jit_value *jit = request->jit;
    for (int key = 0; key < JIT_COUNT; key++) {
        const struct jit_option *option = &jit_options[key];
        struct jit_value value = jit[key];
        bool on = is_on(request, key);
        if (key == JIT_MAX_REGISTERS) {
            on |= jit[JIT_THREADS_PER_BLOCK].given;
            value.number = register_limit(jit);
        }
        /* Debug information has the lines, and the tools warn if they are given both. */
        if (!on || !(option->stages & stages) || key == JIT_THREADS_PER_BLOCK ||
            (key == JIT_LINE_INFO && jit[JIT_DEBUG].number))
            continue;
        if (tool != TOOL_DRIVER)
            add_text(option, &value, tool, request->arena, out);
        else if (option->driver >= 0)
            strings_add(out, request->arena,
                        arena_printf(request->arena, "%d=%u", option->driver, value.number));
        else
            return error_set(error, CODE_BAD_REQUEST,
                             "the driver's linker does not take the JIT option %s: use nvjitlink",
                             option->name);
    }
    /* Told only which variables are used, nvJitLink concludes that no kernel is. */
    if (tool == TOOL_NVJITLINK && jit[JIT_VARIABLES_USED].given && !jit[JIT_KERNELS_USED].given)
        strings_add(out, request->arena, "-kernels-used=*");
    return true;
}

/* What no quick question to a library shows: an option fails only once code is generated, or is
 * taken and does nothing. test_jit_options.py holds each row against the real tools. */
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
    return is_on(request, key) &&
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

bool translate_check_release(const struct plan *plan, const struct target *target,
                             unsigned compiled, unsigned linked, struct error *error)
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
        if (toolkit->linker_lacks[key] && jit_options[key].stages & linked && is_on(request, key))
            return refuse(key, "nvJitLink", toolkit->linker_version, "", error);
    return check_gaps(request, "nvJitLink", toolkit->linker_version, linked, relocatable, error);
}
