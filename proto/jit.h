/* The typed JIT options: their names and types, and what each tool calls them. */
#pragma once

#include "proto/protocol.h"

enum jit_key {
    JIT_MAX_REGISTERS,
    JIT_THREADS_PER_BLOCK,
    JIT_MAX_THREADS_PER_BLOCK,
    JIT_MIN_CTA_PER_SM,
    JIT_OPTIMIZATION_LEVEL,
    JIT_CACHE_MODE,
    JIT_POSITION_INDEPENDENT_CODE,
    JIT_OVERRIDE_DIRECTIVE_VALUES,
    JIT_DEBUG,
    JIT_LINE_INFO,
    JIT_VERBOSE,
    JIT_SPLIT_COMPILE,
    JIT_DEVICE_STACK_PROTECTOR,
    JIT_LTO,
    JIT_FTZ,
    JIT_PREC_DIV,
    JIT_PREC_SQRT,
    JIT_FMA,
    JIT_JUMP_TABLE_DENSITY,
    JIT_KERNELS_USED,
    JIT_VARIABLES_USED,
    JIT_OPTIMIZE_UNUSED_VARIABLES,
    JIT_COUNT
};

enum jit_type {
    JIT_NUMBER,
    JIT_SWITCH,  /* a boolean that is off unless given: the tool's option has no value */
    JIT_BOOLEAN, /* a boolean whose value the tool is told */
    JIT_CHOICE,  /* one of jit_cache_modes */
    JIT_LIST     /* of strings */
};

/* The stages of a build. An option is refused if none of its stages runs. */
enum jit_stage {
    STAGE_SOURCE = 1,   /* CUDA source is compiled */
    STAGE_LTO = 2,      /* LTO-IR is optimised */
    STAGE_ASSEMBLY = 4, /* PTX becomes machine code */
    STAGE_LINK = 8,
    STAGE_PTX = 16 /* source becomes PTX with no LTO-IR in between */
};

struct jit_option {
    const char *name;
    enum jit_type type;
    unsigned least, most;
    unsigned stages;
    const char *nvrtc;     /* the option's text, up to its value; NULL if the tool has none */
    const char *nvjitlink; /* likewise */
    int driver;            /* its CUjit_option, or -1 */
    const char *help;
};

extern const struct jit_option jit_options[JIT_COUNT];
/* In the order of CUjit_cacheMode. */
extern word_list jit_cache_modes;

/* The option's key, or -1. */
int jit_find(const char *name);
