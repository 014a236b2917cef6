#include "daemon/worker/nvjitlink.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "daemon/image/elf.h"
#include "daemon/image/image.h"
#include "daemon/worker/compile.h"
#include "daemon/worker/library.h"
#include "daemon/worker/link.h"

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
    bool has_no_cache;
    struct bytes runtime;
} linker;

/* enum input_type has the values of nvJitLinkInputType, but for these two. */
static int vendor_type(enum input_type type)
{
    return type == INPUT_CUBIN ? 1 : type == INPUT_PTX ? 2 : (int)type;
}

unsigned nvjitlink_load(const char *path, struct bytes runtime, struct hasher *identity,
                        struct linker_limits *limits)
{
    const struct {
        const char *name;
        void *function;
    } functions[] = {{"Create", &linker.create},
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
    for (size_t i = 0; i < COUNT(functions); i++) {
        snprintf(name, sizeof name, "__nvJitLink%s_%u_%u", functions[i].name, version / 100,
                 version % 100);
        void *function = library ? dlsym(library, name) : NULL;
        if (!function)
            return 0;
        memcpy(functions[i].function, &function, sizeof function);
    }

    state handle = NULL;
    linker.has_no_cache =
        linker.create(&handle, 2, (const char *[]){"-arch=sm_90", "-no-cache"}) == 0;
    if (handle)
        linker.destroy(&handle);
    handle = NULL;
    limits->no_relocatable_output =
        linker.create(&handle, 2, (const char *[]){"-arch=sm_90", "-r"}) != 0;
    if (handle)
        linker.destroy(&handle);
    linker.runtime = runtime;
    return version;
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

/* Returns the image, or nothing. */
static struct bytes run(struct work *work, const struct part *parts, size_t count,
                        const struct strings *options, enum output output)
{
    struct arena *arena = work->job->arena;
    struct strings all = {0};
    strings_add(&all, arena, arena_printf(arena, "-arch=%s", arch_name(work->job->arch).text));
    if (linker.has_no_cache)
        strings_add(&all, arena, "-no-cache");
    for (size_t i = 0; i < options->count; i++)
        strings_add(&all, arena, options->items[i]);

    state handle = NULL;
    int status = linker.create(&handle, (uint32_t)all.count, all.items);
    for (size_t i = 0; i < count && status == 0; i++) {
        /* It reads PTX up to a NUL, whatever the size. Every part has one behind it. */
        size_t size = parts[i].data.size + (parts[i].type == INPUT_PTX);
        status =
            linker.add(handle, vendor_type(parts[i].type), parts[i].data.data, size, parts[i].name);
    }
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
    enum output output = work->job->output;
    work->outcome.outputs[output] = run(work, parts, count, &work->job->options, output);
    return work->outcome.outputs[output].size > 0;
}

/* The symbols that `parts` define for others, by way of a relocatable link. False if that fails. */
static bool strong_symbols(struct work *work, const struct part *parts, size_t count,
                           struct strings *names)
{
    struct elf elf;
    struct strings options = {(const char *[]){"-r"}, 1, 1};
    if (!elf_open(&elf, run(work, parts, count, &options, OUTPUT_CUBIN)))
        return false;
    for (size_t i = 0; i < elf.symbol_count; i++) {
        struct elf_symbol symbol = elf_symbol(&elf, i);
        if (elf_symbol_is_strong(&symbol) && !strchr(symbol.name, '.'))
            strings_add(names, work->job->arena, symbol.name);
    }
    return true;
}

/* nvJitLink drops code that was built without -rdc, and says nothing. The daemon refuses what it
 * can see to be so, but it cannot see into a compressed fatbin. */
static bool check_fatbins(struct work *work)
{
    for (size_t i = 0; i < work->job->part_count; i++) {
        const struct part *part = &work->job->parts[i];
        struct strings names = {0};
        if (part->type == INPUT_FATBIN && strong_symbols(work, part, 1, &names) && !names.count) {
            work_fail(work, CODE_BAD_REQUEST,
                      "%s has no relocatable code, and the linker would drop it", part->name);
            return work_hint(work, "build it with -rdc=true");
        }
    }
    return true;
}

static bool has_ltoir(const struct part *part, struct arena *arena)
{
    struct code_unit *unit = NULL;
    image_units(part->data, part->type, arena, &unit);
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

    struct work compile = work_begin(job, -1, -1);
    compile_run(&compile);
    buffer_free(&compile.log);
    buffer_free(&source);
    return (struct part){.type = INPUT_LTOIR,
                         .name = "the inputs that are not LTO-IR",
                         .data = compile.outcome.outputs[OUTPUT_LTOIR]};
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
    if (!bytes_contain(buffer_bytes(&work->log), "Multiple definition of")) {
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

void nvjitlink_run(struct work *work)
{
    /* It keeps state between links: after one with LTO, a variable defined twice crashes it. */
    work->last = true;
    if (check_fatbins(work) && (!(work->job->flags & JOB_LTO) || check_lto_duplicates(work)))
        link_with_runtime(work, attempt, linker.runtime);
}
