#include "client/preload/nvrtc/program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "client/base/clock.h"
#include "client/preload/common/loader.h"
#include "client/preload/common/report.h"
#include "proto/nvrtc.h"
#include "util/text.h"

enum {
    BUCKETS = 251
};

static struct program *buckets[BUCKETS];

/* Takes the lock, and returns the place where the handle's program is or would be. */
static struct program **enter(nvrtc_handle handle)
{
    lock();
    struct program **place = &buckets[(uintptr_t)handle % BUCKETS];
    while (*place && (*place)->handle != handle)
        place = &(*place)->next;
    return place;
}

/* These two travel as keys of JSON objects, which cannot be blobs. */
static void require_utf8(struct program *program, const char *text)
{
    if (!utf8_valid(bytes_of(text)))
        program->obstacle = "a header's name or a name expression is not UTF-8";
}

void program_add(struct library *library, nvrtc_handle handle, const char *source, const char *name,
                 int header_count, const char *const *headers, const char *const *header_names)
{
    program_remove(handle); /* one that a function which cupj does not know has destroyed */
    const struct libcupj *cupj = libcupj();
    struct program *program = cupj ? calloc(1, sizeof *program) : NULL;
    if (!program)
        return;
    program->library = library;
    program->handle = handle;
    program->name = strdup(name && *name ? name : "default_program");
    cupj_request *request = program->request = cupj->request_new();
    cupj->set(request, "exact", "true");
    cupj->set(request, "toolkit", library->build_id);
    cupj->set(request, "nvrtc", library->path);
    cupj->add_input(request, "cuda", name, source, strlen(source));
    for (int i = 0; i < header_count; i++) {
        cupj->add_header(request, header_names[i], headers[i]);
        require_utf8(program, header_names[i] ? header_names[i] : "");
    }
    *enter(handle) = program;
    unlock();
}

void program_add_name(struct program *program, const char *expression)
{
    libcupj()->add_name(program->request, expression);
    require_utf8(program, expression);
}

/* False if memory ran out. */
static bool program_keep_options(struct program *program, int count, const char *const *options)
{
    program->options = calloc((size_t)count + 1, sizeof *program->options);
    for (; program->options && program->option_count < count; program->option_count++)
        if (!(program->options[program->option_count] = strdup(options[program->option_count])))
            return false;
    return program->options != NULL;
}

struct program *program_find(nvrtc_handle handle)
{
    struct program *program = *enter(handle);
    unlock();
    return program;
}

void program_remove(nvrtc_handle handle)
{
    struct program **place = enter(handle), *program = *place;
    if (program)
        *place = program->next;
    unlock();
    if (!program)
        return;
    while (program->option_count)
        free(program->options[--program->option_count]);
    free(program->options);
    libcupj()->result_free(program->result);
    libcupj()->request_free(program->request);
    free(program->name);
    free(program);
}

/* NVRTC reads these, and they change what it gives. The daemon's workers have none of them. */
static const char *const variables[] = {"NVRTC_APPEND_FLAGS", "NVRTCWIZ",
                                        "NV_NVVM_VERSION",    "LLVM_OVERRIDE_PRODUCER",
                                        "FINALIZER_CUBIE",    "FINALIZER_USE_LEGACY_ELF_BUILDER"};

struct compile {
    struct library *library;
    nvrtc_handle handle;
    struct program *program; /* or NULL */
    int count;
    const char *const *options;
    char why[WHY_SIZE]; /* it is not served */
};

static const char *name_of(const struct program *program)
{
    return program && program->name ? program->name : "?";
}

static int compile_here(const struct compile *compile)
{
    watch_expect_compiler(true);
    int status = compile->library->compile(compile->handle, compile->count, compile->options);
    watch_expect_compiler(false);
    return status;
}

static int fall_back(const struct compile *compile)
{
    bool required = report_is_required() && !report_is_skipped("nvrtc");
    report_not_served(name_of(compile->program),
                      required ? "failed, as the daemon is required" : "in this process",
                      compile->why);
    return required ? NVRTC_ERROR_INTERNAL_ERROR : compile_here(compile);
}

/* The real library stops before it compiles anything if the arguments or options are wrong, or the
 * compile is cancelled. It gives its own answer for nothing, and that is no fallback. */
static int let_it_refuse(const struct compile *compile)
{
    int status = compile_here(compile);
    if (status == NVRTC_SUCCESS)
        report_not_served(name_of(compile->program), "in this process",
                          "NVRTC was expected to refuse it");
    return status;
}

static int ask_callback(void *context, size_t done, size_t count)
{
    (void)done, (void)count;
    const struct program *program = context;
    return program->callback && program->callback(program->payload, NULL);
}

static bool refuse(struct compile *compile, const char *what, const char *why)
{
    snprintf(compile->why, sizeof compile->why, "%s%s", what, why);
    return false;
}

static bool can_be_served(struct compile *compile)
{
    struct program *program = compile->program;
    const char *called = compile->library->unknown_call;
    char imported[IMPORT_NAME_SIZE];
    if (report_is_skipped("nvrtc"))
        return refuse(compile, "", "nvrtc is skipped");
    if (!libcupj())
        return refuse(compile, "", "libcupj.so.1 cannot be loaded");
    if (!program)
        return refuse(compile, "", "the program was not made by nvrtcCreateProgram");
    if (program->obstacle)
        return refuse(compile, "", program->obstacle);
    for (size_t i = 0; i < COUNT(variables); i++)
        if (secure_getenv(variables[i]))
            return refuse(compile, variables[i], " is set");
    /* With it, NVRTC writes files, logs that, and instantiates templates at another time. */
    for (int i = 0; i < compile->count; i++)
        if (text_starts_with(compile->options[i] + strspn(compile->options[i], " -"), "pch"))
            return refuse(compile, compile->options[i],
                          " asks for NVRTC's own precompiled headers");
    if (called)
        return refuse(compile, called, " was called, and cupj does not know what that changes");
    if (imports_find_unknown(imported))
        return refuse(compile, imported, " is linked in, and cupj cannot see calls to it");
    return program_keep_options(program, compile->count, compile->options) ||
           refuse(compile, "", "out of memory");
}

/* The folder that Python's tempfile and its like would use. */
static const char *temporary_folder(void)
{
    static const char *const names[] = {"TMPDIR", "TEMP", "TMP"};
    for (size_t i = 0; i < COUNT(names); i++) {
        const char *folder = secure_getenv(names[i]);
        if (folder && *folder)
            return folder;
    }
    return "/tmp";
}

/* For __DATE__ and __TIME__. */
static void set_time_zone(cupj_request *request)
{
    char seconds[32];
    struct tm now = {0};
    tzset();
    localtime_r(&(time_t){time(NULL)}, &now);
    snprintf(seconds, sizeof seconds, "%ld", now.tm_gmtoff);
    libcupj()->set(request, "utc_offset", seconds);
}

static int ask_daemon(struct compile *compile)
{
    const struct libcupj *cupj = libcupj();
    struct program *program = compile->program;
    double start = clock_thread_ms();
    for (int i = 0; i < program->option_count; i++)
        cupj->add_option(program->request, program->options[i]);
    cupj->set(program->request, "tmp", temporary_folder());
    set_time_zone(program->request);
    program->result =
        route_build(compile->library, program->request, ask_callback, program, compile->why);

    int status = cupj->result_nvrtc_status(program->result);
    if (ask_callback(program, 0, 0) || status == NVRTC_ERROR_INVALID_OPTION)
        return let_it_refuse(compile);
    if (status != NVRTC_SUCCESS && status != NVRTC_ERROR_COMPILATION)
        return fall_back(compile);
    program->served = true;
    const char *tier = cupj->result_cache(program->result);
    double spared_ms = strcmp(tier, "miss") == 0 ? 0 : cupj->result_cpu_ms(program->result);
    report_served(name_of(program), tier, spared_ms - (clock_thread_ms() - start));
    if (*cupj->result_no_pch(program->result))
        report_no_pch(name_of(program), cupj->result_no_pch(program->result));
    return status;
}

void compile_catch_up(struct program *program, const char *why)
{
    if (!program)
        return;
    if (program->served) {
        report_not_served(name_of(program), "again in this process", why);
        compile_here(&(struct compile){.library = program->library,
                                       .handle = program->handle,
                                       .count = program->option_count,
                                       .options = (const char *const *)program->options});
    }
    program->served = false;
    program->obstacle = why;
}

static bool are_arguments(nvrtc_handle handle, int count, const char *const *options)
{
    for (int i = 0; i < count; i++)
        if (!options || !options[i])
            return false;
    return handle && count >= 0;
}

int compile(struct library *library, nvrtc_handle handle, int count, const char *const *options)
{
    struct program *program = program_find(handle);
    struct compile compile = {library, handle, program, count, options, ""};
    bool valid = are_arguments(handle, count, options);
    if (program && (program->options || !valid))
        compile_catch_up(program, "the program is compiled a second time");
    if (!valid || (program && ask_callback(program, 0, 0)))
        return let_it_refuse(&compile);
    return can_be_served(&compile) ? ask_daemon(&compile) : fall_back(&compile);
}
