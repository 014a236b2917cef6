#include "daemon/job/options.h"

#include <ctype.h>
#include <string.h>

#include "daemon/job/job.h"
#include "proto/arch.h"
#include "util/lexer.h"
#include "util/text.h"

enum meaning {
    PLAIN,
    ARCH,
    DEFINE,
    UNDEFINE,
    INCLUDE,
    PRE_INCLUDE,
    RDC, /* with a value */
    RELOCATABLE,
    WHOLE_PROGRAM,
    LTO,
    TIMED,
    PTXAS,
    FAST_MATH,
    CODEGEN, /* LTO-IR does not record it */
    PCH,     /* precompiled headers are the daemon's business */
    WRITES,  /* a file, or a result that differs from run to run */
    NO_CODE, /* succeeds, and gives nothing to load */
    TILE,    /* gives Tile IR, which is in no cubin and records the current folder */
    NVCC
};

enum value {
    NO_VALUE,
    VALUE, /* after = or in the next option */
    GLUED, /* likewise, or right after the name */
    PREFIX /* anything may follow the name */
};

#define USE_ARCH "give the architectures as arch, or with --arch"
#define ONLY_EXACT_TILE "only an exact build returns Tile IR, as under cupj-client run"
#define OWN_PCH "leave it out: the daemon makes precompiled headers itself"
#define ANY_LAMBDA "leave it out: lambdas in device code need no option"
#define NO_HOST "leave it out: there is no host compiler here"

static const struct known {
    const char *name, *other_name;
    enum value value;
    enum meaning meaning;
    const char *hint;
} known_options[] = {
    {"-D", "--define-macro", GLUED, DEFINE, NULL},
    {"-U", "--undefine-macro", GLUED, UNDEFINE, NULL},
    {"-I", "--include-path", GLUED, INCLUDE, NULL},
    {"-include", "--pre-include", VALUE, PRE_INCLUDE, NULL},
    {"-rdc", "--relocatable-device-code", VALUE, RDC, NULL},
    {"-dc", "--device-c", NO_VALUE, RELOCATABLE, NULL},
    {"-dw", "--device-w", NO_VALUE, WHOLE_PROGRAM, NULL},
    {"-dlto", "--dlink-time-opt", NO_VALUE, LTO, NULL},
    {"-G", "--device-debug", NO_VALUE, TIMED, NULL},
    {"-lineinfo", "--generate-line-info", NO_VALUE, TIMED, NULL},
    {"-Xptxas", "--ptxas-options", VALUE, PTXAS, NULL},
    {"-use_fast_math", "--use_fast_math", NO_VALUE, FAST_MATH, NULL},
    {"-ftz", "--ftz", VALUE, CODEGEN, NULL},
    {"-fmad", "--fmad", VALUE, CODEGEN, NULL},
    {"-prec-div", "--prec-div", VALUE, CODEGEN, NULL},
    {"-maxrregcount", "--maxrregcount", VALUE, CODEGEN, NULL},
    {"-pch", "--pch", NO_VALUE, PCH, NULL},
    {"-pch-verbose", "--pch-verbose", VALUE, PCH, NULL},
    {"-pch-messages", "--pch-messages", VALUE, PCH, NULL},
    {"-pch-dir", "--pch-dir", VALUE, WRITES, OWN_PCH},
    {"-create-pch", "--create-pch", VALUE, WRITES, OWN_PCH},
    {"-use-pch", "--use-pch", VALUE, WRITES, OWN_PCH},
    {"-time", "--time", VALUE, WRITES, "the reply has the time, as wall_ms"},
    {"-fdevice-time-trace", "--fdevice-time-trace", VALUE, WRITES,
     "profile with NVRTC in your own process"},
    {"-use-bundled-headers", "--use-bundled-headers", VALUE, WRITES,
     "leave it out: the toolkit's headers are found unasked, and others with -I"},
    {"-enable-tile", "--enable-tile", NO_VALUE, TILE, ONLY_EXACT_TILE},
    {"-tile-only", "--tile-only", NO_VALUE, TILE, ONLY_EXACT_TILE},
    {"-optix-ir", "--optix-ir", NO_VALUE, NO_CODE, "only an exact build returns OptiX IR"},
    {"-fdevice-syntax-only", "--fdevice-syntax-only", NO_VALUE, NO_CODE, "leave it out"},
    {"-gencode", "--generate-code", VALUE, NVCC, USE_ARCH},
    {"-code", "--gpu-code", VALUE, NVCC, USE_ARCH},
    {"-Xcompiler", "--compiler-options", VALUE, NVCC, NO_HOST},
    {"-Xlinker", "--linker-options", VALUE, NVCC, NO_HOST},
    {"-ccbin", "--compiler-bindir", VALUE, NVCC, NO_HOST},
    {"-g", "--debug", NO_VALUE, NVCC, "debug information for device code is -G"},
    {"-isystem", "--system-include", VALUE, NVCC, "use -I"},
    {"-ptx", "--ptx", NO_VALUE, NVCC, "set emit to ptx"},
    {"-cubin", "--cubin", NO_VALUE, NVCC, "leave it out: a cubin is the default"},
    {"-fatbin", "--fatbin", NO_VALUE, NVCC, "set emit to fatbin"},
    {"-lcudadevrt", "-lcudart", NO_VALUE, NVCC,
     "leave it out: the device runtime is linked when it is needed"},
    {"-expt-relaxed-constexpr", "--expt-relaxed-constexpr", NO_VALUE, NVCC,
     "use --device-as-default-execution-space (-default-device), which makes unmarked functions "
     "device functions"},
    {"-expt-extended-lambda", "--expt-extended-lambda", NO_VALUE, NVCC, ANY_LAMBDA},
    {"-extended-lambda", "--extended-lambda", NO_VALUE, NVCC, ANY_LAMBDA},
    {"-Ofc", "--Ofast-compile", VALUE, PLAIN, NULL},
    {"-O", "--optimize", PREFIX, NVCC,
     "leave it out: NVRTC always optimises. The assembler's level is the JIT option "
     "optimization_level"},
};

/* These write or read files, print and exit, or change the target behind the key's back. */
static word_list refused_ptxas = {"-o",
                                  "--output-file",
                                  "-optf",
                                  "--options-file",
                                  "-ias",
                                  "--input-as-string",
                                  "-arch",
                                  "--gpu-name",
                                  "-h",
                                  "--help",
                                  "-V",
                                  "--version",
                                  "-version-ls",
                                  "--list-version",
                                  "-knob",
                                  "--knob",
                                  "-time",
                                  "--time",
                                  "-fdevice-time-trace",
                                  "--fdevice-time-trace",
                                  NULL};

/* What follows the name in `option`, or NULL if it is another option. */
static const char *after_name(const char *option, const char *name, enum value value)
{
    if (option[1] != name[1] || !text_starts_with(option, name))
        return NULL;
    const char *rest = option + strlen(name);
    bool glued = value == PREFIX || (value == GLUED && name[1] != '-');
    return !*rest || glued || (value != NO_VALUE && (*rest == '=' || isspace((unsigned char)*rest)))
               ? rest
               : NULL;
}

/* NVRTC ignores white space around an option. */
static const char *trimmed(const char *option, struct arena *arena)
{
    struct bytes text = bytes_of(option + strspn(option, WHITE_SPACE));
    while (text.size && strchr(WHITE_SPACE, text.data[text.size - 1]))
        text.size--;
    return text.data[text.size] ? arena_text(arena, text) : text.data;
}

static const struct known *recognise(const char *option, const char **rest)
{
    for (const struct known *known = known_options;
         *option && known < known_options + COUNT(known_options); known++)
        if ((*rest = after_name(option, known->name, known->value)) ||
            (*rest = after_name(option, known->other_name, known->value)))
            return known;
    return NULL;
}

static bool check_ptxas(const char *value, struct arena *arena, struct error *error)
{
    for (const char *at = value; *(at += strspn(at, " ,=")); at += strcspn(at, " ,=")) {
        const char *word = arena_text(arena, (struct bytes){at, strcspn(at, " ,=")});
        if (word_find(refused_ptxas, word) >= 0)
            return error_set(error, CODE_BAD_REQUEST,
                             "-Xptxas %s is refused: no request makes the service read or write a "
                             "file, or changes the assembler's target",
                             word);
    }
    return true;
}

/* One option as NVRTC reads it: a word, or a word and its value. */
struct option {
    const struct known *known;
    struct strings words;
    const char *value; /* NULL if it is missing */
};

static struct option read_option(const struct strings *options, size_t at, struct arena *arena)
{
    static const struct known unknown = {.meaning = PLAIN};
    static const struct known arch = {.value = VALUE, .meaning = ARCH};
    struct option option = {&arch, {options->items + at, .count = 1}, NULL};
    const char *word = trimmed(option.words.items[0], arena);
    bool follows = false;
    const char *rest = arch_option_value(word, &follows);
    if (!rest) {
        option.known = recognise(word, &rest);
        if (!option.known)
            return (struct option){&unknown, option.words, ""};
        follows = !*rest && (option.known->value == VALUE || option.known->value == GLUED);
    }
    if (!follows)
        option.value = rest + strspn(rest, WHITE_SPACE "=");
    else if (at + 1 < options->count)
        option.value = trimmed(option.words.items[option.words.count++], arena);
    return option;
}

static bool refuse(const struct option *option, const char *why, struct error *error)
{
    error_set(error, CODE_BAD_REQUEST, "the option %s %s", option->words.items[0], why);
    return error_hint(error, "%s", option->known->hint ? option->known->hint : "");
}

static void note_for_lto(const struct known *known, const char *value, struct arena *arena,
                         struct strings *out)
{
    if (known->meaning == FAST_MATH) {
        strings_add(out, arena, "-ftz=1");
        strings_add(out, arena, "-prec-div=0");
    } else if (known->meaning == CODEGEN || known->meaning == PTXAS) {
        value = strcmp(value, "true") == 0 ? "1" : strcmp(value, "false") == 0 ? "0" : value;
        strings_add(out, arena,
                    arena_printf(arena, "%s=%s",
                                 strcmp(known->name, "-fmad") == 0 ? "-fma" : known->name, value));
    }
}

static const char *with_slash(const char *folder, struct arena *arena)
{
    return folder[strlen(folder) - 1] == '/' ? folder : arena_printf(arena, "%s/", folder);
}

/* One with a wrong value goes on to NVRTC, which says so. */
static bool asks_for_pch(const struct option *option)
{
    return option->known->meaning == PCH &&
           (option->known->value == NO_VALUE || strcmp(option->value, "true") == 0 ||
            strcmp(option->value, "false") == 0);
}

/* What holds for an option in any build. */
static bool take(const struct option *option, struct arena *arena, struct source_options *out,
                 struct error *error)
{
    enum meaning meaning = option->known->meaning;
    const char *value = option->value;
    if (meaning == WRITES)
        return refuse(option,
                      "is refused: no request makes the service read or write a file of its own",
                      error);
    if (!value) /* it would swallow an option that the worker adds */
        return error_set(error, CODE_BAD_REQUEST, "the option %s lacks its value",
                         option->words.items[0]);
    if (meaning == RDC)
        meaning = strcmp(value, "false") == 0 ? WHOLE_PROGRAM : RELOCATABLE;
    if (meaning == RELOCATABLE || meaning == WHOLE_PROGRAM) {
        out->relocatable = meaning == RELOCATABLE;
        out->whole_program = meaning == WHOLE_PROGRAM;
    }
    out->lto |= meaning == LTO;
    /* OptiX IR records its folder too. */
    out->timed |= meaning == TIMED || meaning == NO_CODE || meaning == TILE;
    if (meaning == INCLUDE && value[0] == '/')
        strings_add(&out->folders, arena, with_slash(value, arena));
    return meaning != PTXAS || check_ptxas(value, arena, error);
}

static bool is_same_arch(const char *one, const char *other)
{
    struct arch a, b;
    return strcmp(one, other) == 0 ||
           (arch_parse(one, &a) && arch_parse(other, &b) && arch_equal(a, b));
}

static bool take_for_image(const struct option *option, struct arena *arena,
                           struct source_options *out, struct error *error)
{
    static const char *const refusals[] = {
        [NO_CODE] = "is refused: it gives no code to load",
        [TILE] = "is refused: the image would lack the Tile functions",
        [NVCC] = "is nvcc's, and NVRTC does not take it"};
    enum meaning meaning = option->known->meaning;
    if (refusals[meaning])
        return refuse(option, refusals[meaning], error);
    if (!take(option, arena, out, error))
        return false;
    note_for_lto(option->known, option->value, arena, &out->for_lto);
    if (meaning != ARCH)
        return true;
    if (out->arch && !is_same_arch(out->arch, option->value))
        return error_set(error, CODE_BAD_REQUEST,
                         "the options name two architectures, %s and %s: give both as arch instead",
                         out->arch, option->value);
    out->arch = option->value;
    return true;
}

bool options_read(const struct strings *options, bool exact, struct arena *arena,
                  struct source_options *out, struct error *error)
{
    for (size_t at = 0; at < options->count;) {
        struct option option = read_option(options, at, arena);
        if (!(exact ? take(&option, arena, out, error)
                    : take_for_image(&option, arena, out, error)))
            return false;
        if (exact || option.known->meaning != ARCH)
            strings_add_all(asks_for_pch(&option) ? &out->pch : &out->passed, arena, &option.words);
        at += option.words.count;
    }
    return true;
}

static bool means(const struct option *option, enum meaning meaning)
{
    return option->known->meaning == meaning && option->value;
}

struct strings options_include_folders(const struct strings *options, struct arena *arena)
{
    struct strings folders = {0};
    for (size_t at = 0; at < options->count;) {
        struct option option = read_option(options, at, arena);
        if (means(&option, INCLUDE) && *option.value)
            strings_add(&folders, arena, with_slash(option.value, arena));
        at += option.words.count;
    }
    return folders;
}

/* Whether it is spelled in a usual way, and its value would end where a #define's line does. */
static bool is_plain_definition(const struct option *option)
{
    const char *last = option->words.items[option->words.count - 1], *text = option->value;
    size_t prefix = option->words.count == 2       ? 0
                    : text_starts_with(last, "--") ? strlen("--define-macro=")
                                                   : strlen("-D");
    const char *value = text + word_at(bytes_of(text)).size;
    if (text != last + prefix || value == text || (*value && *value != '='))
        return false;
    size_t quotes = 0;
    for (const char *at = value; *at; quotes += *at++ == '"')
        if (*at < ' ' || *at > '~' || strchr("\\'#?", *at))
            return false;
    return quotes % 2 == 0 && !strstr(value, "/*") && !strstr(value, "//") && !strstr(value, "R\"");
}

/* Of several that name one macro, the order and the kind decide which wins. */
static bool has_rival(const struct option *option, const struct option *all, size_t count)
{
    struct bytes name = word_at(bytes_of(option->value));
    for (const struct option *other = all; other < all + count; other++) {
        if (other == option || !(means(other, DEFINE) || means(other, UNDEFINE)))
            continue;
        struct bytes names = {other->value, strcspn(other->value, "=")};
        while (names.size)
            if (bytes_equal(next_word(&names), name))
                return true;
    }
    return false;
}

struct macro_options options_split_macros(const struct strings *options, size_t most,
                                          struct arena *arena)
{
    struct macro_options split = {0};
    struct option *all = arena_zeroed(arena, options->count, sizeof *all);
    size_t count = 0;
    for (size_t at = 0; at < options->count; at += all[count++].words.count)
        all[count] = read_option(options, at, arena);
    for (const struct option *option = all; option < all + count; option++) {
        split.has_pre_include |= means(option, PRE_INCLUDE);
        if (means(option, DEFINE))
            strings_add(&split.names, arena, arena_text(arena, word_at(bytes_of(option->value))));
        bool is_candidate = most && means(option, DEFINE) && is_plain_definition(option);
        most -= is_candidate;
        if (is_candidate && !has_rival(option, all, count))
            strings_add(&split.definitions, arena, option->value);
        else
            strings_add_all(&split.others, arena, &option->words);
    }
    return split;
}
