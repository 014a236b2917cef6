#include "client/programs/options.h"

#include <ctype.h>
#include <string.h>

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

static const struct option *find(enum program_kind program, struct bytes name, bool *takes_value)
{
    const struct option *option = program == PROGRAM_NVCC ? nvcc_options : ptxas_options;
    for (; option->names; option++) {
        for (const char *at = option->names; *at; at += strspn(at, "= ")) {
            struct bytes known = {at, strcspn(at, "= ")};
            at += known.size;
            *takes_value = *at == '=';
            if (bytes_equal(known, name))
                return option;
        }
    }
    return NULL;
}

/* As in -Idir and -O3. There is no -ofile. */
static bool has_value_attached(const char *word)
{
    return word[1] && word[2] &&
           (strchr("IDUL", word[1]) || (strchr("Otm", word[1]) && isdigit((uint8_t)word[2])));
}

bool options_take(enum program_kind program, char ***words, struct given *given)
{
    const char *word = *(*words)++, *name = word + (word[1] == '-' ? 2 : 1);
    bool takes_value;
    *given = (struct given){.name = {name, strcspn(name, "=")}, .value = ""};
    given->option = find(program, given->name, &takes_value);
    if (!given->option && has_value_attached(word)) {
        given->name.size = 1;
        given->value = name + 1;
        return (given->option = find(program, given->name, &takes_value));
    }
    bool has_equals = name[given->name.size];
    if (!given->option || !takes_value)
        return given->option && !has_equals;
    if (!has_equals && !**words)
        return false;
    given->value = has_equals ? name + given->name.size + 1 : *(*words)++;
    return true;
}
