#include "daemon/worker/nvrtc.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "daemon/worker/files.h"
#include "daemon/worker/library.h"
#include "daemon/worker/pch.h"
#include "daemon/worker/sandbox.h"
#include "util/dynamic.h"

typedef struct nvrtc_program *program;

enum {
    OLD_OUTPUTS = OUTPUT_OTHER, /* those that every release has; the first are enum output's */
    MOST_OUTPUTS = 16
};

struct getter {
    char type[OUTPUT_TYPE_SIZE];
    int (*size)(program, size_t *);
    int (*get)(program, char *);
};

static struct {
    int (*version)(int *, int *);
    const char *(*error_string)(int);
    int (*arch_count)(int *);
    int (*archs)(int *);
    int (*create)(program *, const char *, const char *, int, const char *const *,
                  const char *const *);
    int (*destroy)(program *);
    int (*add_name)(program, const char *);
    int (*compile)(program, int, const char *const *);
    int (*lowered_name)(program, const char *, const char **);
    struct getter log, outputs[MOST_OUTPUTS];
    size_t output_count;
    int (*pch_status)(program);
    bool has_no_cache, has_seed;
} nvrtc = {.outputs = {{.type = "cubin"}, {.type = "ptx"}, {.type = "ltoir"}, {.type = "optixir"}},
           .output_count = OLD_OUTPUTS};

static const struct symbol symbols[] = {
    {"nvrtcVersion", &nvrtc.version},
    {"nvrtcGetErrorString", &nvrtc.error_string},
    {"nvrtcGetNumSupportedArchs", &nvrtc.arch_count},
    {"nvrtcGetSupportedArchs", &nvrtc.archs},
    {"nvrtcCreateProgram", &nvrtc.create},
    {"nvrtcDestroyProgram", &nvrtc.destroy},
    {"nvrtcAddNameExpression", &nvrtc.add_name},
    {"nvrtcCompileProgram", &nvrtc.compile},
    {"nvrtcGetLoweredName", &nvrtc.lowered_name},
    {"nvrtcGetProgramLogSize", &nvrtc.log.size},
    {"nvrtcGetProgramLog", &nvrtc.log.get},
    {"nvrtcGetCUBINSize", &nvrtc.outputs[OUTPUT_CUBIN].size},
    {"nvrtcGetCUBIN", &nvrtc.outputs[OUTPUT_CUBIN].get},
    {"nvrtcGetPTXSize", &nvrtc.outputs[OUTPUT_PTX].size},
    {"nvrtcGetPTX", &nvrtc.outputs[OUTPUT_PTX].get},
    {"nvrtcGetLTOIRSize", &nvrtc.outputs[OUTPUT_LTOIR].size},
    {"nvrtcGetLTOIR", &nvrtc.outputs[OUTPUT_LTOIR].get},
    {"nvrtcGetOptiXIRSize", &nvrtc.outputs[OLD_OUTPUTS - 1].size},
    {"nvrtcGetOptiXIR", &nvrtc.outputs[OLD_OUTPUTS - 1].get},
};

static bool is_listed(const char *type)
{
    for (size_t i = 0; i < nvrtc.output_count; i++)
        if (strcmp(nvrtc.outputs[i].type, type) == 0)
            return true;
    return strcmp(type, "programlog") == 0;
}

static void find_new_outputs(void *library)
{
    struct dynamic dynamic = dynamic_of(library);
    for (size_t i = 0; i < dynamic.count && nvrtc.output_count < MOST_OUTPUTS; i++) {
        const char *name = dynamic.names + dynamic.symbols[i].st_name;
        struct getter getter;
        bool sizes;
        if (!nvrtc_output_type(name, getter.type, &sizes) || sizes || is_listed(getter.type))
            continue;
        char size_name[2 * OUTPUT_TYPE_SIZE];
        snprintf(size_name, sizeof size_name, "%sSize", name);
        if ((getter.get = dlsym(library, name)) && (getter.size = dlsym(library, size_name)))
            nvrtc.outputs[nvrtc.output_count++] = getter;
    }
}

bool nvrtc_has_new_outputs(void)
{
    return nvrtc.output_count > OLD_OUTPUTS;
}

bool nvrtc_new_outputs_take_programs(void)
{
    for (size_t i = OLD_OUTPUTS; i < nvrtc.output_count; i++)
        if (nvrtc.outputs[i].size(NULL, &(size_t){0}) != NVRTC_ERROR_INVALID_PROGRAM ||
            nvrtc.outputs[i].get(NULL, &(char){0}) != NVRTC_ERROR_INVALID_PROGRAM)
            return false;
    return true;
}

void nvrtc_forget_new_outputs(void)
{
    nvrtc.output_count = OLD_OUTPUTS;
}

/* NULL data if NVRTC does not give it. */
static struct bytes fetch(program handle, const struct getter *getter, struct arena *arena)
{
    size_t size = 0;
    if (getter->size(handle, &size) != NVRTC_SUCCESS)
        return (struct bytes){0};
    char *data = arena_zeroed(arena, size + 1, 1);
    return getter->get(handle, data) == NVRTC_SUCCESS ? (struct bytes){data, size}
                                                      : (struct bytes){0};
}

/* Whether NVRTC's log names `option`, when it is given that and `next` for an empty source. */
static bool complains_of(const char *option, const char *next)
{
    struct arena *arena = arena_new();
    program handle = NULL;
    nvrtc.create(&handle, "", "", 0, NULL, NULL);
    nvrtc.compile(handle, 2, (const char *[]){option, next});
    bool complained = bytes_contain(fetch(handle, &nvrtc.log, arena), option);
    nvrtc.destroy(&handle);
    arena_release(arena);
    return complained;
}

/* NVRTC stops at the first option that it does not know, so this asks without compiling. */
static bool takes_option(const char *option)
{
    return !complains_of(option, "--no-such-option");
}

/* A precompiled header holds addresses in this heap. Made before the forks, it lies at the same
 * place in every worker. NVRTC makes it only when it first sets out to use such a header, even a
 * missing one. */
static const char *make_pch_heap(void *library)
{
    int (*set_heap_size)(size_t) = dlsym(library, "nvrtcSetPCHHeapSize");
    nvrtc.pch_status = dlsym(library, "nvrtcGetPCHCreateStatus");
    if (!set_heap_size || !nvrtc.pch_status)
        return "NVRTC has precompiled headers from 12.8 on";
    bool made = set_heap_size(PCH_HEAP_BYTES) == NVRTC_SUCCESS &&
                !complains_of("--use-pch=/", nvrtc.has_no_cache ? "--no-cache" : "-w");
    return made ? "" : "NVRTC could not reserve 1 GiB of address space for them";
}

bool nvrtc_load(const struct layout *layout, struct hasher *identity, struct report *report)
{
    void *library = library_load(layout->nvrtc, symbols, COUNT(symbols), NULL);
    if (!library) {
        const char *why = dlerror();
        snprintf(report->problem, sizeof report->problem, "cannot load NVRTC: %s%s", why,
                 why && strstr(why, "symbol: nvrtc") ? "; cupj needs NVRTC 12.0 or later" : "");
        return false;
    }
    int major, minor, count;
    nvrtc.version(&major, &minor);
    report->version = (unsigned)(major * 100 + minor);
    build_id_of(library, report->build_id);

    /* NVRTC opens its builtins by name, and not every build looks beside itself. */
    char builtins[64];
    snprintf(builtins, sizeof builtins, "libnvrtc-builtins.so.%d.%d", major, minor);
    if (layout->builtins)
        dlopen(layout->builtins, RTLD_NOW);
    void *loaded_builtins = dlopen(builtins, RTLD_NOW);
    if (!loaded_builtins) {
        snprintf(report->problem, sizeof report->problem,
                 "%s is missing, and NVRTC compiles nothing without it: put it beside %s", builtins,
                 layout->nvrtc);
        return false;
    }

    if (identity) {
        struct checksum first = library_identify(library, identity);
        checksum_name_nvrtc(first, library_identify(loaded_builtins, identity), report->checksum);
    }

    if (nvrtc.arch_count(&count) == NVRTC_SUCCESS && count <= MOST_ARCHS &&
        nvrtc.archs((int *)report->archs) == NVRTC_SUCCESS)
        report->arch_count = (unsigned)count;
    nvrtc.has_no_cache = takes_option("--no-cache");
    nvrtc.has_seed = takes_option("--frandom-seed=1");
    report->takes_pch_options = takes_option("--pch");
    snprintf(report->off[FEATURE_PCH], sizeof report->off[FEATURE_PCH], "%s",
             make_pch_heap(library));
    if (!report->off[FEATURE_NEW_OUTPUTS][0])
        find_new_outputs(library);
    return true;
}

static struct strings gather_options(const struct job *job, const struct strings *extra)
{
    struct strings options = {0};
    /* NVIDIA's own cache costs more than it saves behind ours. */
    if (nvrtc.has_no_cache)
        strings_add(&options, job->arena, "--no-cache");
    /* Without a seed, internal names vary with the pid and the time, as an exact compile's must.
     * One of the user's comes later, and wins. */
    if (nvrtc.has_seed && job->kind != JOB_EXACT_COMPILE)
        strings_add(&options, job->arena, arena_printf(job->arena, "--frandom-seed=%u", job->seed));
    strings_add_all(&options, job->arena, &job->options);
    strings_add_all(&options, job->arena, extra);
    return options;
}

static int create_program(const struct job *job, program *handle)
{
    struct strings texts = {0}, names = {0};
    for (size_t i = 1; i < job->part_count; i++) {
        strings_add(&texts, job->arena, job->parts[i].data.data);
        strings_add(&names, job->arena, job->parts[i].name);
    }
    int status = nvrtc.create(handle, job->parts[0].data.data, job->parts[0].name, (int)texts.count,
                              texts.items, names.items);
    for (size_t i = 0; i < job->names.count && status == NVRTC_SUCCESS; i++)
        status = nvrtc.add_name(*handle, job->names.items[i]);
    return status;
}

/* One that NVRTC refuses to give is left out, and the preload then asks its own NVRTC. */
static void collect_outputs(struct outcome *outcome, program handle, struct arena *arena)
{
    outcome->named = arena_zeroed(arena, nvrtc.output_count, sizeof *outcome->named);
    outcome->named_count = 0;
    for (size_t i = 0; i < nvrtc.output_count; i++) {
        struct bytes data = fetch(handle, &nvrtc.outputs[i], arena);
        if (data.data)
            outcome->named[outcome->named_count++] =
                (struct named_output){nvrtc.outputs[i].type, data};
    }
}

static void collect(struct work *work, program handle)
{
    const struct job *job = work->job;
    struct outcome *outcome = &work->outcome;
    work->log.size = 0;
    buffer_add_bytes(&work->log, fetch(handle, &nvrtc.log, job->arena));
    outcome->type = job->output;
    if (job->output == OUTPUT_NAMED)
        collect_outputs(outcome, handle, job->arena);
    else
        outcome->image = fetch(handle, &nvrtc.outputs[job->output], job->arena);
    outcome->lowered = (struct strings){0};
    for (size_t i = 0; i < job->names.count; i++) {
        const char *name = NULL;
        nvrtc.lowered_name(handle, job->names.items[i], &name);
        strings_add(&outcome->lowered, job->arena,
                    arena_text(job->arena, bytes_of(name ? name : "")));
    }
}

bool nvrtc_run(struct work *work, const struct strings *extra)
{
    struct strings options = gather_options(work->job, extra);
    program handle = NULL;
    int status = create_program(work->job, &handle);
    if (status == NVRTC_SUCCESS)
        status = nvrtc.compile(handle, (int)options.count, options.items);
    if (status == NVRTC_SUCCESS && work->writes_pch)
        status = nvrtc.pch_status(handle);
    work->outcome.nvrtc_status = (unsigned)status;
    collect(work, handle);
    nvrtc.destroy(&handle);
    return status == NVRTC_SUCCESS;
}

const char *nvrtc_status_name(unsigned status)
{
    return nvrtc.error_string((int)status);
}

/* What NVRTC and its builtins are linked against. The sandbox lets the loader open no file. */
static const char *const system_libraries[] = {
    "libpthread.so.0", "librt.so.1", "libdl.so.2", "libm.so.6", "libstdc++.so.6", "libgcc_s.so.1"};

/* A file that is open already, and the made-up path under which the loader can open it again. */
static struct loan {
    const char *path;
    int fd;
} files[USER_FILE_COUNT + 1] = {
    [USER_FILE_LIBRARY] = {VIRTUAL_ROOT "libnvrtc.so"},
    [USER_FILE_BUILTINS] = {VIRTUAL_ROOT "libnvrtc-builtins.so"},
};
static struct report *held;

bool user_nvrtc_receive(struct report *report)
{
    for (struct loan *file = files; file->path; file++) {
        descriptor_receive(FORK_SERVER_SOCKET, &(char){0}, 1, &file->fd);
        if (file->fd < 0) {
            snprintf(report->problem, sizeof report->problem, "its files did not reach a worker");
            return false;
        }
    }
    for (size_t i = 0; i < COUNT(system_libraries); i++)
        dlopen(system_libraries[i], RTLD_NOW | RTLD_LOCAL);
    tzset(); /* it reads a file */
    held = report;
    return true;
}

bool user_nvrtc_is_held(void)
{
    return held != NULL;
}

/* An inherited descriptor would share its offset with other users' workers. */
static bool open_anew(struct loan *file)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file->fd);
    int own = open(path, O_RDONLY | O_CLOEXEC);
    if (own < 0)
        return false;
    descriptor_close(&file->fd);
    file->fd = own;
    return true;
}

static void lower_limit(int resource, rlim_t most)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) == 0) {
        most = limit.rlim_cur < most ? limit.rlim_cur : most;
        setrlimit(resource, &(struct rlimit){most, most});
    }
}

static int lend(const char *path, int flags)
{
    (void)flags;
    for (const struct loan *file = files; file->path; file++)
        if (strcmp(path, file->path) == 0)
            return lseek(file->fd, 0, SEEK_SET) == 0 ? dup(file->fd) : -1;
    errno = EPERM;
    return -1;
}

static const char *load(void)
{
    struct layout layout = {.nvrtc = files[USER_FILE_LIBRARY].path,
                            .builtins = files[USER_FILE_BUILTINS].path};
    /* As it is set up, NVRTC looks for files. With no client to ask, it finds none. */
    struct arena *arena = arena_new();
    struct work work = work_begin(job_new(arena, JOB_EXACT_COMPILE, 1));
    work.job->parts[0].name = "";
    files_begin(&work);
    sandbox_open_with(lend);
    nvrtc_load(&layout, NULL, held);
    sandbox_open_with(NULL);
    files_end();
    arena_release(arena);
    if (sandbox_denial() && !held->problem[0])
        snprintf(held->problem, sizeof held->problem,
                 "as it loads it calls %s, which the sandbox denies", sandbox_denial());
    return held->problem[0] ? held->problem : NULL;
}

const char *user_nvrtc_enter(void)
{
    for (struct loan *file = files; file->path; file++)
        if (!open_anew(file))
            return "a worker cannot open the library through /proc";
    /* These do not count as a worker's resident memory. */
    lower_limit(RLIMIT_FSIZE, GIB); /* a precompiled header */
    lower_limit(RLIMIT_NOFILE, 256);
    const char *obstacle = sandbox_enter(SANDBOX_STRANGER);
    return obstacle ? obstacle : load();
}
