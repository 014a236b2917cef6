#include "client/preload/tools/table.h"

#include <fnmatch.h>
#include <string.h>

#include "util/buffer.h"

/* Left out are those that make other files, as -keep does, or print what differs from run to run,
 * as -v does. */
static const struct option nvcc_options[] = {
    {"cubin", EFFECT_PHASE, ".cubin"},
    {"ptx", EFFECT_PHASE, ".ptx"},
    {"fatbin", EFFECT_PHASE, ".fatbin"},
    {"compile c device-c dc device-w dw", EFFECT_PHASE, ".o"},
    {"output-file= o=", EFFECT_OUTPUT, NULL},
    {"generate-dependencies-with-compile MD generate-nonsystem-dependencies-with-compile MMD",
     EFFECT_DEPENDENCIES, NULL},
    {"dependency-output= MF=", EFFECT_DEPENDENCY_FILE, NULL},
    {"include-path= I= system-include= isystem= pre-include= include= dependency-target-name= MT=",
     EFFECT_PATH, NULL},
    {"debug g device-debug G generate-line-info lineinfo source-in-ptx src-in-ptx",
     EFFECT_RECORDS_PATHS, NULL},
    {"relocatable-device-code= rdc= dlink-time-opt dlto lto gen-opt-lto relocatable-ptx reloc-ptx "
     "extensible-whole-program ewp options-file= optf=",
     EFFECT_LINKED_LATER, NULL},
    {"gpu-architecture= arch= gpu-code= code= generate-code= gencode=", EFFECT_TARGET, NULL},
    {"compiler-options= Xcompiler= ptxas-options= Xptxas= Xcudafe= Xcicc= Xfatbin= "
     "fatbin-options=",
     EFFECT_PASSED, NULL},
    {/* the host compiler and the language */
     "compiler-bindir= ccbin= allow-unsupported-compiler x= std= define-macro= D= undefine-macro= "
     "U= machine= m= m64 no-exceptions noeh ftemplate-depth= ftemplate-backtrace-limit= "
     "expt-relaxed-constexpr extended-lambda expt-extended-lambda restrict default-stream= "
     "static-global-template-stub= device-entity-has-hidden-visibility= frandom-seed= "
     "forward-unknown-to-host-compiler forward-unknown-to-host-linker forward-unknown-opts "
     "generate-dependency-targets MP fPIC fPIE pthread fopenmp Wall Wextra "
     /* the code */
     "optimize= O= Ofast-compile= Ofc= dopt= maxrregcount= use_fast_math ftz= prec-div= prec-sqrt= "
     "fmad= extra-device-vectorization keep-device-functions jump-table-density= jtd= "
     "device-stack-protector= compress-mode= no-compress entries= e= threads= t= split-compile= "
     /* messages */
     "disable-warnings w Werror= Wreorder Wdefault-stream-launch Wmissing-launch-bounds "
     "Wext-lambda-captures-this Wno-deprecated-declarations Wno-deprecated-gpu-targets "
     "resource-usage res-usage display-error-number err-no no-display-error-number no-err-no "
     "diag-error= diag-suppress= diag-warn= brief-diagnostics= brief-diag= optimization-info= "
     "opt-info= "
     /* for a link, which none of the phases makes */
     "library= l= library-path= L= cudart= cudadevrt= linker-options= Xlinker= lcuda lcudart",
     EFFECT_NONE, NULL},
    {0},
};

static const struct option ptxas_options[] = {
    {"output-file= o=", EFFECT_OUTPUT, NULL},
    {"device-debug g", EFFECT_RECORDS_PATHS, NULL},
    {/* the code */
     "gpu-name= arch= machine= m= m64 opt-level= O= Ofast-compile= Ofc= compile-only c entry= e= "
     "generate-line-info lineinfo suppress-debug-info fmad= maxrregcount= maxntid= minnctapersm= "
     "allow-expensive-optimizations= def-load-cache= dlcm= def-store-cache= dscm= "
     "force-load-cache= flcm= force-store-cache= fscm= register-usage-level= regUsageLevel= "
     "disable-optimizer-constants disable-optimizer-consts dont-merge-basicblocks no-bb-merge "
     "extensible-whole-program ewp override-directive-values position-independent-code= pic= "
     "preserve-relocs return-at-end ret-end split-compile= optimize-float-atomics opt-fp-atomics "
     "device-function-maxrregcount= func-maxrregcount= regAllocOptLevel= "
     /* messages */
     "verbose v disable-warnings w warning-as-error Werror warn-on-spills warn-spills "
     "warn-on-local-memory-usage warn-lmem-usage warn-on-double-precision-use warn-double-usage "
     "suppress-stack-size-warning suppress-double-demote-warning "
     "suppress-async-bulk-multicast-advisory-warning suppress-sparse-mma-advisory-info",
     EFFECT_NONE, NULL},
    {0},
};

static const struct tool tools[] = {
    {.name = "nvcc",
     .options = nvcc_options,
     .options_before = "NVCC_PREPEND_FLAGS",
     .options_after = "NVCC_APPEND_FLAGS",
     .ignores = IGNORE_RANDOM_NAMES,
     .runs_shell = true},
    {.name = "ptxas",
     .options = ptxas_options,
     .output = "elf.o",
     .ignores = IGNORE_PATHS,
     .habit = HABIT_ASSEMBLE},
};

/* The programs that a tool may start. These are known to reach files and variables only through the
 * calls that have hooks. Any other program, such as ccache or Python, may ask a server or read the
 * clock. */
static const struct {
    const char *pattern;
    enum habit habit;
} helpers[] = {
    {"cicc", HABIT_RECORD_TIME},
    {"cudafe++", HABIT_NONE},
    {"fatbinary", HABIT_COMPRESS},
    {"cc1?(plus)", HABIT_PREPROCESS},
    {"?(*-)@(gcc|g++|cc|c++|as)?(-+([0-9.]))", HABIT_NONE},
    {"@(sh|dash|bash)", HABIT_SHELL},
    {"env", HABIT_NONE},
};

const struct tool *tool_named(const char *name)
{
    for (const struct tool *tool = tools; tool < tools + COUNT(tools); tool++)
        if (text_starts_with(name, tool->name) &&
            fnmatch("?(-blackwell|.real|-+([0-9.]))", name + strlen(tool->name), FNM_EXTMATCH) == 0)
            return tool;
    return NULL;
}

bool program_is_known(const char *name, enum habit *habit)
{
    const struct tool *tool = tool_named(name);
    size_t i = 0;
    while (i < COUNT(helpers) && fnmatch(helpers[i].pattern, name, FNM_EXTMATCH) != 0)
        i++;
    *habit = tool ? tool->habit : i < COUNT(helpers) ? helpers[i].habit : HABIT_NONE;
    return tool || i < COUNT(helpers);
}
