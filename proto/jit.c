#include "proto/jit.h"

#include <string.h>

#define ANY_CODE (STAGE_SOURCE | STAGE_LTO | STAGE_ASSEMBLY)
#define OPTIMIZER (STAGE_SOURCE | STAGE_LTO)
#define PTXAS(text) "-Xptxas=" text, "-Xptxas=" text

word_list jit_cache_modes = {"none", "cg", "ca", NULL};

/* clang-format off */
const struct jit_option jit_options[JIT_COUNT] = {
    [JIT_MAX_REGISTERS] = {"max_registers", JIT_NUMBER, 1, 255, STAGE_ASSEMBLY,
        "--maxrregcount=", "-maxrregcount=", 0, "most registers a thread may use"},
    /* Becomes max_registers: the driver refuses its own form of it beside a target. */
    [JIT_THREADS_PER_BLOCK] = {"threads_per_block", JIT_NUMBER, 1, 1024, STAGE_ASSEMBLY,
        NULL, NULL, -1, "use few enough registers for a block this large"},
    [JIT_MAX_THREADS_PER_BLOCK] = {"max_threads_per_block", JIT_NUMBER, 1, 1024, STAGE_ASSEMBLY,
        PTXAS("--maxntid="), 32, "no launch has a larger block"},
    [JIT_MIN_CTA_PER_SM] = {"min_cta_per_sm", JIT_NUMBER, 1, 32, STAGE_ASSEMBLY,
        PTXAS("--minnctapersm="), 31, "blocks of max_threads_per_block to fit on one SM"},
    [JIT_OPTIMIZATION_LEVEL] = {"optimization_level", JIT_NUMBER, 0, 4, STAGE_ASSEMBLY,
        PTXAS("-O"), 7, "the assembler's optimisation level, 0 to 4"},
    [JIT_CACHE_MODE] = {"cache_mode", JIT_CHOICE, 0, 0, STAGE_ASSEMBLY,
        PTXAS("-dlcm="), 14, "caching of global loads: ca (L1 and L2), cg (L2) or none"},
    [JIT_POSITION_INDEPENDENT_CODE] = {"position_independent_code", JIT_BOOLEAN, 0, 0,
        STAGE_ASSEMBLY, PTXAS("--position-independent-code="), 30, "position-independent code"},
    [JIT_OVERRIDE_DIRECTIVE_VALUES] = {"override_directive_values", JIT_SWITCH, 0, 0,
        STAGE_ASSEMBLY, PTXAS("--override-directive-values"), 33,
        "let these options win over launch bounds in the code"},
    [JIT_DEBUG] = {"debug", JIT_SWITCH, 0, 0, ANY_CODE | STAGE_LINK,
        "-G", "-g", 11, "debug information, and no optimisation"},
    [JIT_LINE_INFO] = {"line_info", JIT_SWITCH, 0, 0, ANY_CODE,
        "-lineinfo", "-lineinfo", 13, "line numbers, for profilers"},
    [JIT_VERBOSE] = {"verbose", JIT_SWITCH, 0, 0, STAGE_ASSEMBLY | STAGE_LINK,
        "-Xptxas=-v", "-verbose", 12, "the assembler's and linker's report in the log"},
    [JIT_SPLIT_COMPILE] = {"split_compile", JIT_NUMBER, 0, 64, ANY_CODE,
        "--split-compile=", "-split-compile=", 34, "threads for the optimiser; 0 is one a core"},
    /* nvJitLink rejects the -device-stack-protector that its header lists. */
    [JIT_DEVICE_STACK_PROTECTOR] = {"device_stack_protector", JIT_SWITCH, 0, 0, STAGE_ASSEMBLY,
        "--device-stack-protector=true", "-Xptxas=--device-stack-protector=true", -1,
        "stack canaries"},
    [JIT_LTO] = {"lto", JIT_SWITCH, 0, 0, OPTIMIZER,
        NULL, NULL, -1, "link-time optimisation"},
    /* In LTO-IR, a square root is settled already, and a division or a fusion is not yet. */
    [JIT_FTZ] = {"ftz", JIT_BOOLEAN, 0, 0, OPTIMIZER,
        "--ftz=", "-ftz=", -1, "flush single-precision denormals to zero"},
    [JIT_PREC_DIV] = {"prec_div", JIT_BOOLEAN, 0, 0, STAGE_PTX | STAGE_LTO,
        "--prec-div=", "-prec-div=", -1, "IEEE single-precision division"},
    [JIT_PREC_SQRT] = {"prec_sqrt", JIT_BOOLEAN, 0, 0, STAGE_SOURCE,
        "--prec-sqrt=", NULL, -1, "IEEE single-precision square root"},
    [JIT_FMA] = {"fma", JIT_BOOLEAN, 0, 0, STAGE_PTX | STAGE_LTO,
        "--fmad=", "-fma=", -1, "fuse multiplies and adds"},
    [JIT_JUMP_TABLE_DENSITY] = {"jump_table_density", JIT_NUMBER, 0, 101, OPTIMIZER,
        "--jump-table-density=", "-jump-table-density=", -1,
        "least case density, in percent, for a jump table"},
    [JIT_KERNELS_USED] = {"kernels_used", JIT_LIST, 0, 0, STAGE_LINK,
        NULL, "-kernels-used=", -1, "keep only kernels whose names contain one of these"},
    [JIT_VARIABLES_USED] = {"variables_used", JIT_LIST, 0, 0, STAGE_LTO,
        NULL, "-variables-used=", -1, "keep only these of the variables no kernel uses"},
    [JIT_OPTIMIZE_UNUSED_VARIABLES] = {"optimize_unused_variables", JIT_SWITCH, 0, 0, STAGE_LTO,
        NULL, "-optimize-unused-variables", -1, "drop the variables no kernel uses"},
};
/* clang-format on */

int jit_find(const char *name)
{
    for (int key = 0; key < JIT_COUNT; key++)
        if (strcmp(jit_options[key].name, name) == 0)
            return key;
    return -1;
}
