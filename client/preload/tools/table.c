#include "client/preload/tools/table.h"

#include <fnmatch.h>
#include <string.h>

#include "util/buffer.h"

/* A test compares these with --help. */
static const struct option nvcc_options[] = {
    {"cubin", EFFECT_PHASE, ".cubin"},
    {"ptx", EFFECT_PHASE, ".ptx"},
    {"fatbin", EFFECT_PHASE, ".fatbin"},
    {"compile c device-w dw", EFFECT_PHASE, ".o"},
    {"device-c dc", EFFECT_OPAQUE_PHASE, ".o"},
    {"optix-ir", EFFECT_OPAQUE_PHASE, ".optixir"},
    {"ltoir", EFFECT_OPAQUE_PHASE, ".ltoir"},
    {"output-file= o=", EFFECT_OUTPUT, NULL},
    {"generate-dependencies-with-compile MD generate-nonsystem-dependencies-with-compile MMD",
     EFFECT_DEPENDENCIES, NULL},
    {"dependency-output= MF=", EFFECT_DEPENDENCY_FILE, NULL},
    {"dependency-target-name= MT=", EFFECT_DEPENDENCY_TARGET, NULL},
    {"include-path= I= system-include= isystem= pre-include= include=", EFFECT_PATH, NULL},
    {"debug g device-debug G source-in-ptx src-in-ptx relocatable-device-code= rdc= dlink-time-opt "
     "dlto lto gen-opt-lto relocatable-ptx reloc-ptx extensible-whole-program ewp options-file= "
     "optf= split-compile-extended= compile-as-tools-patch astoolspatch apply-controls= sanitize= "
     "fdevice-sanitize=",
     EFFECT_KEEPS_PLACES, NULL},
    {"gpu-architecture= arch= gpu-code= code= generate-code= gencode=", EFFECT_TARGET, NULL},
    {/* the host compiler and the language */
     "compiler-bindir= ccbin= allow-unsupported-compiler x= std= stdlib= define-macro= D= "
     "undefine-macro= U= machine= m= m64 no-exceptions noeh ftemplate-depth= "
     "ftemplate-backtrace-limit= expt-relaxed-constexpr extended-lambda expt-extended-lambda "
     "restrict default-stream= static-global-template-stub= device-entity-has-hidden-visibility= "
     "frandom-seed= no-host-device-initializer-list nohdinitlist no-host-device-move-forward "
     "nohdmoveforward no-align-double utf-8 profile pg generate-dependency-targets MP "
     /* nvcc's programs and their options, which the tracer sees */
     "compiler-options= Xcompiler= ptxas-options= Xptxas= Xcudafe= Xcicc= fatbin-options= Xfatbin= "
     "forward-unknown-to-host-compiler forward-unknown-opts pthread W* f* libdevice-directory= "
     "ldir= target-directory= target-dir= dont-use-profile noprof threads= t= jobserver "
     /* the code */
     "optimize= O= Ofast-compile= Ofc= dopt= maxrregcount= use_fast_math ftz= prec-div= prec-sqrt= "
     "fmad= extra-device-vectorization keep-device-functions jump-table-density= jtd= "
     "device-stack-protector= compress-mode= no-compress concat entries= e= split-compile= "
     "generate-line-info lineinfo version-ident= dQ= simt-only skip-ptx-semantics-check "
     "safety-compatibility safety-compat "
     /* messages */
     "disable-warnings w Werror= resource-usage res-usage display-error-number err-no "
     "no-display-error-number no-err-no diag-error= diag-suppress= diag-warn= brief-diagnostics= "
     "brief-diag= optimization-info= opt-info= fmax-errors= Wreorder Wconversion "
     "Wdefault-stream-launch Wmissing-launch-bounds Wext-lambda-captures-this "
     "Wno-deprecated-declarations Wno-deprecated-gpu-targets "
     /* for a link, which none of the phases makes */
     "library= l= l* library-path= L= cudart= cudadevrt= linker-options= Xlinker= nvlink-options= "
     "Xnvlink= archive-options= Xarchive= archiver-binary= arbin= shared no-device-link nodlink "
     "forward-unknown-to-host-linker host-linker-script= hls= augment-host-linker-script aug-hls "
     "run-args=",
     EFFECT_NONE, NULL},
    {"preprocess E cuda generate-dependencies M generate-nonsystem-dependencies MM "
     "fdevice-syntax-only",
     EFFECT_DECLINED, "makes no code"},
    {"link device-link dlink lib run relocatable-link host-relocatable-link r prune "
     "nvprune-options= Xnvprune=",
     EFFECT_DECLINED, "links"},
    {"keep keep-dir= save-temps time= fdevice-time-trace= objdir-as-tempdir objtemp "
     "output-directory= odir= clean-targets clean",
     EFFECT_DECLINED, "writes or removes other files"},
    {"verbose v verbose2 v2 dryrun", EFFECT_DECLINED, "prints the names of temporary files"},
    {"enable-tile tile-only tile-preview= tilebc tilecubin tilefatbin tileiras-options= Xtileiras=",
     EFFECT_DECLINED, "is for tileiras, which cupj does not follow"},
    {"use-local-env force-cl-env-setup input-drive-prefix= idp= dependency-drive-prefix= ddp= "
     "drive-prefix= dp= qpp-config=",
     EFFECT_DECLINED, "is for Windows or QNX"},
    {"help h version V list-gpu-code code-ls list-gpu-arch arch-ls", EFFECT_DECLINED,
     "asks a question"},
    {0},
};

static const struct option ptxas_options[] = {
    {"output-file= o=", EFFECT_OUTPUT, NULL},
    {"nv-host=", EFFECT_PATH, NULL},
    {"device-debug g options-file= optf= apply-controls=", EFFECT_KEEPS_PLACES, NULL},
    {/* the code */
     "gpu-name= arch= machine= m= m64 opt-level= O= Ofast-compile= Ofc= compile-only c entry= e= "
     "generate-line-info lineinfo suppress-debug-info fmad= maxrregcount= maxntid= minnctapersm= "
     "allow-expensive-optimizations= def-load-cache= dlcm= def-store-cache= dscm= "
     "force-load-cache= flcm= force-store-cache= fscm= register-usage-level= regUsageLevel= "
     "disable-optimizer-constants disable-optimizer-consts dont-merge-basicblocks no-bb-merge "
     "extensible-whole-program ewp override-directive-values position-independent-code= pic= "
     "preserve-relocs return-at-end ret-end split-compile= optimize-float-atomics opt-fp-atomics "
     "device-function-maxrregcount= func-maxrregcount= regAllocOptLevel= enable-extended-smem= "
     "uumn enable-func-clone-sc= legacy-bar-warp-wide-behavior compile-as-tools-patch astoolspatch "
     "compiler-annotations annotate jobserver "
     /* checks in the code */
     "sp-bounds-check device-stack-protector= make-errors-visible-at-exit sanitize= "
     "g-tensor-memory-access-check g-tmem-access-check gno-tensor-memory-access-check "
     "gno-tmem-access-check gno-fabric-access-check "
     /* messages */
     "verbose v disable-warnings w warning-as-error Werror warn-on-spills warn-spills "
     "warn-on-local-memory-usage warn-lmem-usage warn-on-double-precision-use warn-double-usage "
     "suppress-stack-size-warning suppress-double-demote-warning "
     "suppress-async-bulk-multicast-advisory-warning suppress-sparse-mma-advisory-info "
     "suppress-position-independent-code-warning",
     EFFECT_NONE, NULL},
    {"input-as-string= ias=", EFFECT_DECLINED, "gives it a second source"},
    {"verbose2 v2", EFFECT_DECLINED, "prints its progress"},
    {"help h version V list-version version-ls list-arch arch-ls", EFFECT_DECLINED,
     "asks a question"},
    {0},
};

static const struct tool tools[] = {
    {.name = "nvcc",
     .options = nvcc_options,
     .options_before = "NVCC_PREPEND_FLAGS",
     .options_after = "NVCC_APPEND_FLAGS",
     .ignores = IGNORE_FOLDERS},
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
    {"cicc", HABIT_FRONT_END},
    {"cudafe++", HABIT_FRONT_END},
    {"fatbinary", HABIT_NONE},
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
