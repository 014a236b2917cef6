#include "daemon/worker/selftest.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "daemon/image/image.h"
#include "daemon/worker/compile.h"
#include "daemon/worker/nvrtc.h"
#include "daemon/worker/serve.h"
#include "daemon/worker/shows.h"
#include "proto/stamp.h"

#define KERNEL "__global__ void test(float *x) { *x = 1 / *x; }\n"
#define TEXTS(...) ((const char *const[]){__VA_ARGS__, NULL})

enum {
    TRIAL_SECONDS = 20,
    BULK_BYTES = 64 * KIB /* enough to be worth precompiling */
};

/* What the forks that run the trials tell their parent, in memory that all share. */
struct verdict {
    bool passed;
    char detail[160];
    unsigned ltoir_version;
};

struct trial {
    const char *assumption;
    enum feature feature; /* what depends on it */
    bool (*run)(const struct trial *trial, struct verdict *verdict);
    const char *source;
    const char *const *options;
    const char *const
        *asked; /* the paths that the client must hear of, or it would miss a change */
};

static const struct {
    const char *path, *text;
} client_files[] = {
    {"source/beside.h", "#define BESIDE 1\n"},
    {"near/n.h", "#define N 1\n"},
    {"/far/n.h", "#define N 2\n"},
    {"../above/above.h", "#define ABOVE 1\n"},
    {"/far/bulk.h", "inline __device__ float bulk(float x) { return 3 * x; }\n"},
};

static struct arena *arena;
static struct strings asked;
static int pch = -1;

static struct served_file ask_test_client(struct work *work, const char *path,
                                          struct bytes *content)
{
    (void)work;
    strings_add(&asked, arena, path);
    for (uint32_t i = 0; i < COUNT(client_files); i++) {
        if (strcmp(path, client_files[i].path) == 0) {
            *content = bytes_of(arena_printf(arena, "%*s", BULK_BYTES, client_files[i].text));
            return (struct served_file){STAMP_FILE, i + 1, 0};
        }
    }
    return (struct served_file){.kind = STAMP_ABSENT};
}

static struct work test_work(const char *source, const char *const *options)
{
    struct job *job = job_new(arena, JOB_COMPILE, 1);
    job->output = OUTPUT_PTX;
    job->parts[0] = (struct part){.name = "source/test.cu", .data = bytes_of(source)};
    for (; *options; options++)
        strings_add(&job->options, arena, *options);
    struct work work = work_begin(job, -1, -1);
    work.ask = ask_test_client;
    return work;
}

static bool fail(struct verdict *verdict, const char *detail)
{
    snprintf(verdict->detail, sizeof verdict->detail, "%.*s", (int)strcspn(detail, "\n"), detail);
    return false;
}

static bool succeeds(struct work *work, struct verdict *verdict)
{
    runners[work->job->kind](work);
    const char *message = work->outcome.message;
    return work->outcome.code == CODE_OK ||
           fail(verdict, *message ? message : buffer_text(&work->log));
}

static bool try_headers(const struct trial *trial, struct verdict *verdict)
{
    struct work work = test_work(trial->source, trial->options);
    if (!succeeds(&work, verdict))
        return false;
    for (const char *const *path = trial->asked; *path; path++)
        if (!strings_have(&asked, *path))
            return fail(verdict, arena_printf(arena, "%s was not looked for", *path));
    return true;
}

static bool try_current_folder(const struct trial *trial, struct verdict *verdict)
{
    struct work work = test_work(trial->source, trial->options);
    work.job->flags = JOB_TIMED;
    work.job->cwd = "/the/clients";
    return succeeds(&work, verdict) && (outcome_shows(&work.outcome, bytes_of(work.job->cwd)) ||
                                        fail(verdict, "it records another"));
}

static bool try_making_pch(const struct trial *trial, struct verdict *verdict)
{
    struct work work = test_work(trial->source, trial->options);
    work.job->kind = JOB_PRECOMPILE;
    work.job->parts[0].name = "source/" PCH_SOURCE_NAME;
    work.pch = pch;
    if (!succeeds(&work, verdict))
        return false;
    /* A maker is answered from what the compile beside it has asked for. */
    for (size_t i = 0; i < asked.count; i++)
        if (strcmp(asked.items[i], "/far/bulk.h") != 0)
            return fail(verdict, arena_printf(arena, "it looked for %s", asked.items[i]));
    return true;
}

static bool try_using_pch(const struct trial *trial, struct verdict *verdict)
{
    struct work with = test_work(trial->source, trial->options);
    struct work without = test_work(trial->source, trial->options);
    with.pch = pch;
    if (!succeeds(&with, verdict) || !succeeds(&without, verdict))
        return false;
    if (!(with.outcome.flags & OUTCOME_USED_PCH))
        return fail(verdict, "it was not used");
    return bytes_equal(with.outcome.outputs[OUTPUT_PTX], without.outcome.outputs[OUTPUT_PTX]) ||
           fail(verdict, "the code differs");
}

static bool try_new_outputs(const struct trial *trial, struct verdict *verdict)
{
    if (!nvrtc_has_new_outputs())
        return true;
    struct work work = test_work(trial->source, trial->options);
    work.job->kind = JOB_EXACT_COMPILE;
    work.job->output = OUTPUT_NAMED;
    return (nvrtc_new_outputs_take_programs() || fail(verdict, "one takes no program")) &&
           succeeds(&work, verdict);
}

static unsigned version_of(struct bytes data, enum input_type type)
{
    struct code_unit *unit;
    return data.size && image_units(data, type, arena, &unit) ? unit->version : 0;
}

/* This only learns a version. If it fails, a user's LTO build gets NVRTC's own message. */
static bool try_ltoir(const struct trial *trial, struct verdict *verdict)
{
    struct work work = test_work(trial->source, trial->options);
    work.job->output = OUTPUT_LTOIR;
    work.job->flags = JOB_LTO;
    if (succeeds(&work, verdict))
        verdict->ltoir_version = version_of(work.outcome.outputs[OUTPUT_LTOIR], INPUT_LTOIR);
    return true;
}

/* All run at once, but for the last, which needs what the first has made. */
static const struct trial trials[] = {
    {"making a precompiled header", FEATURE_PCH, try_making_pch, "#include <bulk.h>\n",
     TEXTS("-I/far"), NULL},
    {"a header by a relative path", FEATURE_HEADERS, try_headers,
     "#include \"beside.h\"\n#include <n.h>\n#include <above.h>\n"
     "static_assert(BESIDE && N == 1 && ABOVE, \"\");\n",
     TEXTS("-Inear", "-I/far", "-I../above"), TEXTS("source/beside.h", "near/n.h")},
    {"a header by an absolute path", FEATURE_HEADERS, try_headers,
     "#include \"/far/n.h\"\nstatic_assert(N == 2, \"\");\n", TEXTS("-Inear"), TEXTS("/far/n.h")},
    {"an absent header", FEATURE_HEADERS, try_headers, "#include \"n.h\"\n",
     TEXTS("-Iempty", "-I/empty", "-I/far"), TEXTS("source/n.h", "empty/n.h", "/empty/n.h")},
    {"__has_include", FEATURE_HEADERS, try_headers,
     "#if !__has_include(<n.h>) || __has_include(<none.h>)\n#error wrong\n#endif\n",
     TEXTS("-Inear"), TEXTS("near/n.h", "near/none.h")},
    {"the current folder", FEATURE_CURRENT_FOLDER, try_current_folder, KERNEL, TEXTS("-lineinfo"),
     NULL},
    {"reading new outputs", FEATURE_NEW_OUTPUTS, try_new_outputs, KERNEL, TEXTS("-w"), NULL},
    {"LTO-IR", FEATURE_CURRENT_FOLDER, try_ltoir, KERNEL, TEXTS("-dlto"), NULL},
    {"using a precompiled header", FEATURE_PCH, try_using_pch,
     "#include <bulk.h>\n__global__ void test(float *x) { *x = bulk(*x); }\n", TEXTS("-I/far"),
     NULL},
};

/* Runs the trial as a job would run. Returns its pid; 0 if its feature is off already. */
static pid_t start(const struct trial *trial, struct verdict *verdict, const struct report *report)
{
    if (report->off[trial->feature][0])
        return 0;
    pid_t pid = fork();
    if (pid == 0) {
        alarm(TRIAL_SECONDS);
        serve_isolate(true);
        verdict->passed = trial->run(trial, verdict);
        _Exit(0);
    }
    return pid;
}

static void finish(const struct trial *trial, pid_t pid, const struct verdict *verdict,
                   struct report *report)
{
    char *reason = report->off[trial->feature];
    if (pid > 0)
        waitpid(pid, NULL, 0);
    if (!verdict->passed && !reason[0])
        snprintf(reason, sizeof report->off[0], "the start-up test of %s failed: %s",
                 trial->assumption,
                 pid < 0              ? "it could not be started"
                 : verdict->detail[0] ? verdict->detail
                                      : "NVRTC crashed or hung");
    if (verdict->ltoir_version)
        report->ltoir_version = verdict->ltoir_version;
}

static void run_trials(struct verdict *verdicts, struct report *report)
{
    enum {
        LAST = COUNT(trials) - 1
    };
    pid_t pids[COUNT(trials)];
    pch = memfd_create("cupj-pch", MFD_CLOEXEC);
    for (size_t i = 0; i < LAST; i++)
        pids[i] = start(&trials[i], &verdicts[i], report);
    for (size_t i = 0; i <= LAST; i++) {
        finish(&trials[i], pids[i], &verdicts[i], report);
        if (i == 0)
            pids[LAST] = start(&trials[LAST], &verdicts[LAST], report);
    }
    descriptor_close(&pch);
}

/* What NVRTC loads at its first compile, no worker has to. */
static bool warm_up(struct report *report)
{
    struct verdict verdict;
    struct work work = test_work(KERNEL, TEXTS("-arch=sm_90"));
    bool compiled = succeeds(&work, &verdict);
    buffer_free(&work.log);
    if (!compiled) {
        snprintf(report->problem, sizeof report->problem, "a test compile failed: %s",
                 verdict.detail);
        return false;
    }
    struct bytes ptx = work.outcome.outputs[OUTPUT_PTX];
    report->ptx_version = version_of(ptx, INPUT_PTX);
    const char *release = ptx.size ? strstr(ptx.data, ", V") : NULL;
    if (release)
        snprintf(report->release, sizeof report->release, "%.*s", (int)strcspn(release + 3, "\n"),
                 release + 3);
    return true;
}

void selftest_run(struct report *report)
{
    size_t size = COUNT(trials) * sizeof(struct verdict);
    void *verdicts = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (verdicts == MAP_FAILED)
        memory_exhausted();
    arena = arena_new();
    if (warm_up(report))
        run_trials(verdicts, report);
    arena_release(arena);
    munmap(verdicts, size); /* workers must share nothing */

    if (report->off[FEATURE_NEW_OUTPUTS][0])
        nvrtc_forget_new_outputs();
    compile_restrict(report);
}
