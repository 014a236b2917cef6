#include "daemon/worker/nvjitlink.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "daemon/image/image.h"
#include "daemon/worker/compile.h"
#include "daemon/worker/library.h"
#include "daemon/worker/link.h"
#include "util/elf.h"

#define DUPLICATE "Multiple definition of '"

typedef struct nvjitlink_state *state;

struct getter {
    int (*size)(state, size_t *);
    int (*get)(state, void *);
};

static struct {
    int (*create)(state *, uint32_t, const char *const *);
    int (*destroy)(state *);
    int (*add)(state, int, const void *, size_t, const char *);
    int (*complete)(state);
    struct getter errors, information, outputs[OUTPUT_PTX + 1];
    unsigned version;
    bool has_no_cache, has_relocatable_output;
    struct bytes runtime;
} linker;

/* enum input_type has the values of nvJitLinkInputType, but for these two. */
static int vendor_type(enum input_type type)
{
    return type == INPUT_CUBIN ? 1 : type == INPUT_PTX ? 2 : (int)type;
}

/* No link is run here: what one leaves behind would reach every worker. So would the driver,
 * which NVIDIA's cache starts. */
static bool takes_option(const char *option)
{
    state handle = NULL;
    const char *options[] = {"-arch=sm_90", option, "-no-cache"};
    bool taken = linker.create(&handle, 2 + linker.has_no_cache, options) == 0;
    if (handle)
        linker.destroy(&handle);
    return taken;
}

static void find_limits(struct report *report)
{
    linker.has_no_cache = takes_option("-no-cache");
    linker.has_relocatable_output = takes_option("-r");
    report->no_relocatable_output = !linker.has_relocatable_output;
    for (int key = 0; key < JIT_COUNT; key++) {
        const struct jit_option *option = &jit_options[key];
        if (!option->nvjitlink || text_starts_with(option->nvjitlink, "-Xptxas"))
            continue;
        char text[128];
        snprintf(text, sizeof text, "%s%s", option->nvjitlink,
                 option->type == JIT_SWITCH ? "" : "1");
        report->linker_lacks[key] = !takes_option(text);
    }
}

/* In the library, each name has a prefix and a version around it. */
static const struct symbol symbols[] = {{"Create", &linker.create},
                                        {"Destroy", &linker.destroy},
                                        {"AddData", &linker.add},
                                        {"Complete", &linker.complete},
                                        {"GetErrorLogSize", &linker.errors.size},
                                        {"GetErrorLog", &linker.errors.get},
                                        {"GetInfoLogSize", &linker.information.size},
                                        {"GetInfoLog", &linker.information.get},
                                        {"GetLinkedCubinSize", &linker.outputs[OUTPUT_CUBIN].size},
                                        {"GetLinkedCubin", &linker.outputs[OUTPUT_CUBIN].get},
                                        {"GetLinkedPtxSize", &linker.outputs[OUTPUT_PTX].size},
                                        {"GetLinkedPtx", &linker.outputs[OUTPUT_PTX].get}};

void nvjitlink_load(const char *path, struct bytes runtime, struct hasher *identity,
                    struct report *report)
{
    void *library = library_load(path, NULL, 0, identity);

    /* Only the names with a version in them are in every release. The newest tells which this is.
     */
    char name[64];
    unsigned version = 1919;
    for (; library && version >= 1200; version -= version % 100 ? 1 : 1 + 80) {
        snprintf(name, sizeof name, "__nvJitLinkCreate_%u_%u", version / 100, version % 100);
        if (dlsym(library, name))
            break;
    }
    for (size_t i = 0; i < COUNT(symbols); i++) {
        snprintf(name, sizeof name, "__nvJitLink%s_%u_%u", symbols[i].name, version / 100,
                 version % 100);
        void *function = library ? dlsym(library, name) : NULL;
        if (!function)
            return;
        memcpy(symbols[i].function, &function, sizeof function);
    }

    find_limits(report);
    report->linker_version = linker.version = version;
    linker.runtime = runtime;
}

static struct bytes fetch(state handle, const struct getter *getter, struct arena *arena)
{
    size_t size = 0;
    if (!handle || getter->size(handle, &size) != 0)
        size = 0;
    char *data = arena_zeroed(arena, size + 1, 1);
    if (size && getter->get(handle, data) != 0)
        size = 0;
    return (struct bytes){data, size};
}

static bool has_option(const struct strings *options, const char *start)
{
    for (size_t i = 0; i < options->count; i++)
        if (text_starts_with(options->items[i], start))
            return true;
    return false;
}

static int add_data(state handle, enum input_type type, struct bytes data, const char *name)
{
    /* It reads PTX up to a NUL, whatever the size. Every part has one behind it. */
    return linker.add(handle, vendor_type(type), data.data, data.size + (type == INPUT_PTX), name);
}

/* The cubin that the linker would take from `units`, or NULL. */
static const struct code_unit *chosen_cubin(const struct code_unit *units, struct arch arch,
                                            bool lto)
{
    const struct code_unit *best = NULL;
    for (const struct code_unit *unit = units; unit; unit = unit->next) {
        if (!arch_serves(unit->arch, arch.number) || (unit->arch.suffix && !arch.suffix))
            continue;
        if (lto && unit->type == INPUT_LTOIR)
            return NULL;
        if (unit->type == INPUT_CUBIN &&
            (!best || unit->arch.number > best->arch.number || unit->arch.suffix))
            best = unit;
    }
    return best;
}

/* 12.0 frees a cubin that it has decompressed, and then links it. So it is given that cubin. */
static int add_container_to_12_0(state handle, struct part part, const struct job *job, bool lto)
{
    const struct code_unit *units = container_units(part.data, part.type, job->arena);
    const struct code_unit *unit = chosen_cubin(units, job->arch, lto);
    struct bytes cubin = unit ? image_decompress(unit, job->arena) : bytes_of("");
    return cubin.size ? add_data(handle, INPUT_CUBIN, cubin, part.name)
                      : add_data(handle, part.type, part.data, part.name);
}

static int add_part(state handle, const struct part *part, const struct job *job, bool lto)
{
    if (linker.version == 1200 && (part->type == INPUT_FATBIN || part->type == INPUT_OBJECT))
        return add_container_to_12_0(handle, *part, job, lto);
    if (linker.version != 1200 || part->type != INPUT_LIBRARY)
        return add_data(handle, part->type, part->data, part->name);

    /* 12.0 crashes on any archive, even its own device runtime. */
    int status = 0;
    for (const struct module *module = link_open(part, job->arena).modules; module && status == 0;
         module = module->next)
        status = add_container_to_12_0(handle, link_part(module, job->arena), job, lto);
    return status;
}

/* Returns the image, or nothing. */
static struct bytes run(struct work *work, const struct part *parts, size_t count,
                        const struct strings *options, enum output output)
{
    struct arena *arena = work->job->arena;
    struct strings all = {0};
    strings_add(&all, arena, arena_printf(arena, "-arch=%s", arch_name(work->job->arch).text));
    if (linker.has_no_cache)
        strings_add(&all, arena, "-no-cache");
    strings_add_all(&all, arena, options);
    bool lto = has_option(options, "-lto");
    /* Under LTO, 12.1 crashes unless it has both lists or neither. */
    if (linker.version == 1201 && lto && has_option(options, "-kernels-used=") &&
        !has_option(options, "-variables-used="))
        strings_add(&all, arena, "-variables-used=*");

    state handle = NULL;
    int status = linker.create(&handle, (uint32_t)all.count, all.items);
    for (size_t i = 0; i < count && status == 0; i++)
        status = add_part(handle, &parts[i], work->job, lto);
    if (status == 0)
        status = linker.complete(handle);
    work_log(work, fetch(handle, &linker.information, arena));
    work_log(work, fetch(handle, &linker.errors, arena));
    struct bytes image = status == 0 ? fetch(handle, &linker.outputs[output], arena) : bytes_of("");
    if (handle)
        linker.destroy(&handle);
    return output == OUTPUT_PTX ? bytes_of(image.data) : image;
}

static bool attempt(struct work *work, const struct part *parts, size_t count)
{
    enum output output = work->outcome.type = work->job->output;
    work->outcome.image = run(work, parts, count, &work->job->options, output);
    return work->outcome.image.size > 0;
}

static struct bytes run_with(struct work *work, const struct part *parts, size_t count,
                             const char *option)
{
    return run(work, parts, count, &(struct strings){&option, option != NULL, 1}, OUTPUT_CUBIN);
}

/* Names with a dot are the linker's own. */
static void add_defined(const struct elf *elf, bool weak_too, struct arena *arena,
                        struct strings *names)
{
    for (size_t i = 0; i < elf->symbol_count; i++) {
        struct elf_symbol symbol = elf_symbol(elf, i);
        int binding = ELF64_ST_BIND(symbol.entry.st_info);
        bool is_for_others = binding == STB_GLOBAL || (weak_too && binding == STB_WEAK);
        if (is_for_others && symbol.entry.st_shndx != SHN_UNDEF && !strchr(symbol.name, '.'))
            strings_add(names, arena, symbol.name);
    }
}

/* Given an input twice, the linker names each symbol that it defines for others. */
static void add_duplicated(struct work *work, const struct part *part, struct strings *names)
{
    run_with(work, (struct part[]){*part, *part}, 2, NULL);
    work_log_printed(work);
    for (const char *at = buffer_text(&work->log); (at = strstr(at, DUPLICATE));) {
        at += strlen(DUPLICATE);
        const char *name = arena_text(work->job->arena, (struct bytes){at, strcspn(at, "'\n")});
        if (!strchr(name, '.'))
            strings_add(names, work->job->arena, name);
    }
    work->log.size = 0;
}

/* The symbols that `parts` define for others. False if that cannot be told. The log then has, or
 * the linker has printed, those that two of the parts define. */
static bool strong_symbols(struct work *work, const struct part *parts, size_t count,
                           struct strings *names)
{
    struct arena *arena = work->job->arena;
    struct elf elf;
    if (linker.has_relocatable_output) {
        if (!elf_open(&elf, run_with(work, parts, count, "-r")))
            return false;
        add_defined(&elf, false, arena, names);
        return true;
    }
    for (const struct part *part = parts; part < parts + count; part++) {
        if (part->type == INPUT_CUBIN && elf_open(&elf, part->data))
            add_defined(&elf, false, arena, names);
        else
            add_duplicated(work, part, names);
    }
    if (count > 1)
        run_with(work, parts, count, NULL);
    return true;
}

static bool has_compressed_cubin(const struct part *part, const struct job *job)
{
    const struct code_unit *unit = container_units(part->data, part->type, job->arena);
    for (; unit; unit = unit->next)
        if (unit->type == INPUT_CUBIN && !unit->data.size &&
            arch_serves(unit->arch, job->arch.number))
            return true;
    return false;
}

/* Whether nothing is left of `part` in a link that keeps even what is unused, as -r and -g do. */
static bool is_dropped(struct work *work, const struct part *part)
{
    struct elf elf;
    struct strings names = {0};
    work->log.size = 0;
    /* Before 12.6 it is not silent, but it says no more than this. */
    if (!elf_open(&elf, run_with(work, part, 1, linker.has_relocatable_output ? "-r" : "-g")))
        return bytes_contain(buffer_bytes(&work->log), "ERROR 3: bad input");
    add_defined(&elf, true, work->job->arena, &names);
    return !names.count;
}

static bool check_fatbin(struct work *work, struct part part)
{
    bool dropped = has_compressed_cubin(&part, work->job) && is_dropped(work, &part);
    work_log_printed(work);
    work->log.size = 0;
    if (!dropped)
        return true;
    work_fail(work, CODE_BAD_REQUEST, "%s has no relocatable code, and the linker would drop it",
              part.name);
    return work_hint(work, "build it with -rdc=true");
}

/* nvJitLink drops code that was built without -rdc, and says nothing. The daemon refuses what it
 * can see to be so, but it cannot see into a compressed fatbin. */
static bool check_fatbins(struct work *work)
{
    const struct job *job = work->job;
    for (size_t i = 0; i < job->part_count; i++)
        for (const struct module *module = link_open(&job->parts[i], job->arena).modules; module;
             module = module->next)
            if (module->type == INPUT_FATBIN && module->origin == MODULE_BARE &&
                !check_fatbin(work, link_part(module, job->arena)))
                return false;
    return true;
}

static bool has_ltoir(const struct part *part, struct arena *arena)
{
    const struct code_unit *unit = container_units(part->data, part->type, arena);
    while (unit && unit->type != INPUT_LTOIR)
        unit = unit->next;
    return unit != NULL;
}

/* LTO-IR that defines each of `names`, and nothing more. */
static struct part ltoir_defining(struct work *work, const struct strings *names)
{
    struct arena *arena = work->job->arena;
    struct buffer source = {0};
    for (size_t i = 0; i < names->count; i++)
        buffer_printf(&source, "extern \"C\" __device__ void %s() {}\n", names->items[i]);
    struct job *job = job_new(arena, JOB_COMPILE, 1);
    job->output = OUTPUT_LTOIR;
    job->parts[0] = (struct part){.name = "others.cu", .data = bytes_of(buffer_text(&source))};
    strings_add(&job->options, arena, "-dlto");
    strings_add(&job->options, arena,
                arena_printf(arena, "-arch=%s", arch_name(work->job->arch).text));

    struct work compile = work_begin(job);
    compile_run(&compile);
    buffer_free(&compile.log);
    buffer_free(&source);
    return (struct part){.type = INPUT_LTOIR,
                         .name = "the inputs that are not LTO-IR",
                         .data = compile.outcome.image};
}

/* A symbol that both LTO-IR and other code define goes unreported, and LTO-IR cannot be read. But
 * two definitions in LTO-IR are an error, so the other code's symbols are offered again in that
 * form. */
static bool check_lto_duplicates(struct work *work)
{
    const struct job *job = work->job;
    struct part *plain = arena_zeroed(job->arena, job->part_count, sizeof *plain);
    struct part *lto = arena_zeroed(job->arena, job->part_count + 1, sizeof *lto);
    size_t plain_count = 0, lto_count = 0;
    for (size_t i = 0; i < job->part_count; i++) {
        if (has_ltoir(&job->parts[i], job->arena))
            lto[lto_count++] = job->parts[i];
        else if (job->parts[i].type != INPUT_LIBRARY)
            plain[plain_count++] = job->parts[i];
    }
    struct strings names = {0};
    if (!plain_count || !strong_symbols(work, plain, plain_count, &names))
        return true;
    work_log_printed(work);
    if (!bytes_contain(buffer_bytes(&work->log), DUPLICATE)) {
        work->log.size = 0;
        lto[lto_count++] = ltoir_defining(work, &names);
        run(work, lto, lto_count, &(struct strings){(const char *[]){"-lto", "-ptx"}, 2, 2},
            OUTPUT_PTX);
        if (!bytes_contain(buffer_bytes(&work->log), "symbol multiply defined"))
            return true;
    }
    work->outcome.code = CODE_LINK_FAILED;
    return false;
}

/* From 13.4 every link with LTO reports a step of its own. In 12, once the assembler has run, the
 * linker's errors start with a mark that was meant for a terminal. */
static void tidy_log(struct work *work)
{
    bool verbose = has_option(&work->job->options, "-verbose");
    struct buffer log = buffer_move(&work->log);
    for (struct bytes rest = buffer_bytes(&log); rest.size;) {
        struct bytes line = rest;
        bytes_take_line(&rest);
        line.size -= rest.size; /* with its newline, if it has one */
        if (verbose || !bytes_contain(line, "LTOIR Container created"))
            buffer_add_bytes(&work->log, bytes_after(line, bytes_start_with(line, "@E@") ? 3 : 0));
    }
    buffer_free(&log);
}

/* The daemon cannot see which release made compressed code, and CUDA 12 does not say. */
static void explain_bad_input(struct work *work)
{
    for (size_t i = 0; i < work->job->part_count && !work->outcome.hint[0]; i++) {
        const struct part *part = &work->job->parts[i];
        const char *complaint = arena_printf(work->job->arena, "bad input:%s\n", part->name);
        struct bytes log = buffer_bytes(&work->log);
        if (bytes_contain(log, complaint) && !bytes_contain(log, "error") &&
            has_compressed_cubin(part, work->job)) {
            work_fail(work, CODE_LINK_FAILED, "nvJitLink %u.%u cannot read %s",
                      linker.version / 100, linker.version % 100, part->name);
            work_hint(work, "it is damaged, or from a newer toolkit than the linker: give the "
                            "daemon that toolkit");
        }
    }
}

void nvjitlink_run(struct work *work)
{
    bool relocatable = check_fatbins(work);
    link_unpack(work->job);
    if (relocatable && (!(work->job->flags & JOB_LTO) || check_lto_duplicates(work)))
        link_with_runtime(work, attempt, linker.runtime);
    tidy_log(work);
    if (work->outcome.code == CODE_LINK_FAILED)
        explain_bad_input(work);
}
