/* Where a process meets the preload. All of this runs in every process under `cupj-client run`,
 * some of it before libc or a sanitizer is ready. Unless a row is involved, it does what libc
 * would.
 *
 * The preload does not have a library's name, so the loader finds each process's own NVRTC as it
 * would without it. A program then reaches the wrappers through dlsym(), or through the versioned
 * exports of entry.S. */
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/base/libc.h"
#include "client/preload/common/entry.h"
#include "client/preload/common/loader.h"
#include "client/preload/common/report.h"
#include "client/preload/driver/compiles.h"
#include "client/preload/driver/entries.h"
#include "client/preload/driver/folder.h"
#include "client/preload/nvrtc/library.h"
#include "client/preload/nvrtc/wrappers.h"
#include "client/preload/python.h"
#include "client/preload/tools/serve.h"

/* A compiler that is a library. Those that are programs have their rows in tools/table.c. */
static const struct library_row {
    const char *prefixes[2]; /* of its functions' names */
    /* The wrapper for what this call of dlsym() would find, which makes the key and gives the
     * outputs. NULL if the call is to go on. A row with no prefixes has none. */
    void *(*wrap)(struct call *call);
    /* The rest notices the compiles that no wrapper sees. */
    struct {
        const char *name;
        void (*is_read)(const void *caller);
    } variables[2];
    void (*search_handle)(void *handle); /* one that dlsym() is given */
    void (*finish)(void);                /* at the process's end */
} libraries[] = {
    {{"nvrtc", "__nvrtc"},
     lookup_wrapped,
     /* Every release reads the first as it is loaded, and the second in each compile. */
     {{"NVRTC_INTERNAL_GLOBAL_LOCK", watch_nvrtc_loads}, {"EDG_BASE", watch_compiler_runs}},
     watch_search_handle,
     watch_search_process},
    /* The driver, and all that compile through its cache, are served as they open its files.
     * NVIDIA's PTX compiler reads the first variable up to CUDA 13.0, and the second from 13.0. */
    {.variables = {{"DUMP_KNOBS_TO_FILE", folder_see_compiler},
                   {"CAN_FINALIZE_DEBUG", folder_see_compiler}},
     .finish = compiles_give_up},
};

#define EACH_LIBRARY(row)                                                                          \
    for (const struct library_row *row = libraries; row < libraries + COUNT(libraries); row++)

/* A sanitizer puts its own strncmp() in libc's place. */
static bool starts_with(const char *text, const char *prefix)
{
    if (!text || !prefix)
        return false;
    while (*prefix && *text == *prefix)
        text++, prefix++;
    return !*prefix;
}

void *enter_dlsym(struct call *call)
{
    static void *_Atomic next;
    void *handle = call->arguments[0], *wrapped;
    const char *name = call->arguments[1];
    EACH_LIBRARY (row) {
        if ((starts_with(name, row->prefixes[0]) || starts_with(name, row->prefixes[1])) &&
            (wrapped = row->wrap(call)))
            return call_answer(call, wrapped);
        if (handle != RTLD_DEFAULT && handle != RTLD_NEXT && row->search_handle)
            row->search_handle(handle);
    }
    return next_function(&next, "dlsym");
}

char *enter_getenv(const char *name)
{
    static void *_Atomic next;
    EACH_LIBRARY (row)
        for (size_t i = 0; i < COUNT(row->variables); i++)
            if (starts_with(name, row->variables[i].name))
                row->variables[i].is_read(__builtin_return_address(0));
    char *value = ((char *(*)(const char *))next_function(&next, "getenv"))(name);
    if (starts_with(name, "CUDA_CACHE_PATH") && starts_with("CUDA_CACHE_PATH", name))
        return folder_variable(value, __builtin_return_address(0));
    return value;
}

typedef FILE *open_function(const char *path, const char *mode);

FILE *enter_fopen(const char *path, const char *mode)
{
    static void *_Atomic next;
    FILE *file = ((open_function *)next_function(&next, "fopen"))(path, mode);
    return folder_opened(path, mode, file, __builtin_return_address(0));
}

FILE *enter_fopen64(const char *path, const char *mode)
{
    static void *_Atomic next;
    FILE *file = ((open_function *)next_function(&next, "fopen64"))(path, mode);
    return folder_opened(path, mode, file, __builtin_return_address(0));
}

int enter_fclose(FILE *stream)
{
    static void *_Atomic next;
    return entries_close(stream, next_function(&next, "fclose"));
}

int enter_mkdir(const char *path, mode_t mode)
{
    static void *_Atomic next;
    int failed = ((int (*)(const char *, mode_t))next_function(&next, "mkdir"))(path, mode);
    return failed && folder_is_made_up(path, __builtin_return_address(0)) ? 0 : failed;
}

static void serve_tool(const struct tool *tool, const char *path, char **words)
{
    char library[PATH_MAX], tracer[PATH_MAX];
    if (!preload_path("libcupj-tools.so", library) || !preload_path("libcupj-trace.so", tracer))
        return;
    void *handle = access(tracer, R_OK) == 0 ? dlopen(library, RTLD_NOW | RTLD_LOCAL) : NULL;
    serve_function *serve = handle ? dlsym(handle, "cupj_serve_tool") : NULL;
    if (serve) {
        serve(&(struct invocation){tool, path, words, object_of_preload()->l_name, tracer});
        return;
    }
    struct use use = {tool->name, .not_kept = "cupj's libraries cannot be loaded"};
    report_tool(use, NULL);
    tally_count(&use);
}

/* A program that is no tool pays for one readlink(). */
__attribute__((constructor)) static void begin(int count, char **words)
{
    (void)count;
    if (!libc_is_ours())
        return;
    python_prepare();
    char path[PATH_MAX];
    ssize_t size = readlink("/proc/self/exe", path, sizeof path - 1);
    path[size > 0 ? size : 0] = '\0';
    const char *slash = strrchr(path, '/');
    const struct tool *tool = slash ? tool_named(slash + 1) : NULL;
    /* The child that does the work gets here too if /etc/ld.so.preload names the preload. */
    if (tool && !secure_getenv(NOTES_VARIABLE) && !report_is_skipped(tool->name))
        serve_tool(tool, path, words);
}

__attribute__((destructor)) static void finish(void)
{
    EACH_LIBRARY (row)
        if (row->finish)
            row->finish();
    report_summary();
}

/* Python's forked workers end so. */
void enter_exit(int status)
{
    static void *_Atomic next;
    compiles_count();
    report_summary();
    ((void (*)(int))next_function(&next, "_exit"))(status);
}

/* gcc's AddressSanitizer stops a program in which any library is loaded before it. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
