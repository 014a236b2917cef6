#include "daemon/worker/selftest.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/strings.h"
#include "daemon/image/container.h"
#include "daemon/image/image.h"
#include "daemon/worker/compile.h"
#include "daemon/worker/files.h"
#include "daemon/worker/forks.h"
#include "daemon/worker/nvrtc.h"
#include "daemon/worker/serve.h"
#include "daemon/worker/work.h"
#include "proto/protocol.h"

/* Runs parts of a start-up test as jobs would run: each in a fork of its own, in the sandbox. The
 * code in there may be a user's, so each is bounded in time and memory. */

/* Each is many times what NVRTC needs. */
enum {
    CPU_SECONDS = 4,
    ALL_SECONDS = 40, /* from the first fork to the last end */
    RESIDENT_BYTES = GIB,
    WEIGH_EVERY_NS = 50 * 1000 * 1000
};

static uint64_t deadline_us;

/* Zeroed memory that this process shares with the forks that it then makes. They may write anything
 * there. Unmap it before the first worker is forked, since workers must share nothing. */
static void *apart_share(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        memory_exhausted();
    return memory;
}

/* forks_start(), with the bounds on time. */
static struct fork *apart_start(void)
{
    if (!deadline_us)
        deadline_us = work_clock_us(CLOCK_MONOTONIC) + ALL_SECONDS * 1000000UL;
    struct fork *child = forks_start();
    if (child && child->pid == 0)
        setrlimit(RLIMIT_CPU, &(struct rlimit){CPU_SECONDS, CPU_SECONDS});
    return child;
}

/* Reaps a fork, and keeps all in bounds meanwhile. Takes NULL. */
static void apart_await(struct fork *awaited)
{
    sigset_t exits;
    sigemptyset(&exits);
    sigaddset(&exits, SIGCHLD);
    while (awaited && !forks_reap(awaited, NULL, WNOHANG)) {
        LIST_EACH (child, struct fork, link, &forks)
            if (!forks_kill_if_over(child, RESIDENT_BYTES) &&
                work_clock_us(CLOCK_MONOTONIC) > deadline_us)
                kill(child->pid, SIGKILL);
        sigtimedwait(&exits, NULL, &(struct timespec){.tv_nsec = WEIGH_EVERY_NS});
    }
}

/* The test. */

#define KERNEL "__global__ void test(float *x) { *x = 1 / *x; }\n"
#define CRASHED "NVRTC crashed, hung or took too much memory"
#define TEXTS(...) ((const char *const[]){__VA_ARGS__, NULL})

enum {
    BULK_BYTES = 64 * KIB /* enough to be worth precompiling */
};

/* What the forks that run the trials tell their parent, in memory that all share. */
struct test_report {
    unsigned passed;
    char detail[160];
    unsigned ltoir_version;
    unsigned lists_pch_names;
};

struct trial {
    const char *assumption;
    enum feature feature; /* what depends on it */
    bool (*run)(const struct trial *trial, struct test_report *tested);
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
    {"/far/bulk.h",
     "#define PASTE(a, b) a##b\n#if PASTE(PAS, TED) || defined Q\n#endif\n"
     "#ifdef TESTED\n#endif\n#undef GONE\n#define SPELL(x) #x\n#define TEXT(x) SPELL(x)\n"
     "static_assert(1, TEXT(QUOTED));\ninline __device__ float bulk(float x) { return 3 * x; }\n"},
};

static struct arena *arena;
static struct strings asked;
static int pch = -1;

static struct served_file ask_test_client(const char *path, struct strings guesses,
                                          struct bytes *content, struct arena *jobs_arena)
{
    (void)guesses;
    strings_add(&asked, arena, path);
    for (uint32_t i = 0; i < COUNT(client_files); i++) {
        if (strcmp(path, client_files[i].path) == 0) {
            *content = bytes_of(arena_printf(jobs_arena, "%*s", BULK_BYTES, client_files[i].text));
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
    struct work work = work_begin(job);
    work.ask = ask_test_client;
    return work;
}

static bool fail(struct test_report *tested, const char *detail)
{
    snprintf(tested->detail, sizeof tested->detail, "%.*s", (int)strcspn(detail, "\n"), detail);
    return false;
}

static bool succeeds(struct work *work, struct test_report *tested)
{
    runners[work->job->kind](work);
    const char *message = work->outcome.message;
    return work->outcome.code == CODE_OK ||
           fail(tested, *message ? message : buffer_text(&work->log));
}

static bool try_headers(const struct trial *trial, struct test_report *tested)
{
    struct work work = test_work(trial->source, trial->options);
    if (!succeeds(&work, tested))
        return false;
    for (const char *const *path = trial->asked; *path; path++)
        if (!strings_have(&asked, *path))
            return fail(tested, arena_printf(arena, "%s was not looked for", *path));
    return true;
}

static bool try_current_folder(const struct trial *trial, struct test_report *tested)
{
    struct work work = test_work(trial->source, trial->options);
    work.job->flags = JOB_TIMED;
    work.job->cwd = "/the/clients";
    return succeeds(&work, tested) && (outcome_shows(&work.outcome, bytes_of(work.job->cwd)) ||
                                       fail(tested, "it records another"));
}

/* However bulk.h has come to look a name up. */
static bool lists_names(struct bytes names)
{
    for (const char *const *name = TEXTS("PASTED", "Q", "TESTED", "GONE", "QUOTED", "bulk"); *name;
         name++)
        if (!name_set_has(names, bytes_of(*name)))
            return false;
    return true;
}

static bool try_making_pch(const struct trial *trial, struct test_report *tested)
{
    struct work work = test_work(trial->source, trial->options);
    work.job->kind = JOB_PRECOMPILE;
    work.job->parts[0].name = "source/" PCH_SOURCE_NAME;
    work.pch = pch;
    if (!succeeds(&work, tested))
        return false;
    tested->lists_pch_names = lists_names(work.outcome.image);
    /* A maker is answered from what the compile beside it has asked for. */
    for (size_t i = 0; i < asked.count; i++)
        if (strcmp(asked.items[i], "/far/bulk.h") != 0)
            return fail(tested, arena_printf(arena, "it looked for %s", asked.items[i]));
    return true;
}

static bool try_using_pch(const struct trial *trial, struct test_report *tested)
{
    struct work with = test_work(trial->source, trial->options);
    struct work without = test_work(trial->source, trial->options);
    with.pch = pch;
    with.job->shortcut = &(struct shortcut){
        .opening = bytes_of(""), .options = with.job->options, .log = bytes_of("")};
    if (!succeeds(&with, tested) || !succeeds(&without, tested))
        return false;
    if (!(with.outcome.flags & OUTCOME_USED_PCH))
        return fail(tested, "it was not used");
    return bytes_equal(with.outcome.image, without.outcome.image) ||
           fail(tested, "the code differs");
}

static bool try_new_outputs(const struct trial *trial, struct test_report *tested)
{
    if (!nvrtc_has_new_outputs())
        return true;
    struct work work = test_work(trial->source, trial->options);
    work.job->kind = JOB_EXACT_COMPILE;
    work.job->output = OUTPUT_NAMED;
    return (nvrtc_new_outputs_take_programs() || fail(tested, "one takes no program")) &&
           succeeds(&work, tested);
}

/* What a source in a random folder is seen to use. All of it, if it does not compile. */
static struct uses uses_of(const char *source, const char *const *options)
{
    struct work work = test_work(source, options);
    work.job->parts[0].name = "/tmp/random/test.cu";
    work.job->flags = JOB_ANY_FOLDER;
    files_begin(&work);
    bool compiled = nvrtc_run(&work, &(struct strings){0});
    struct uses uses = files_end().uses;
    return compiled ? uses : (struct uses){true, true, true, true};
}

static bool try_uses(const struct trial *trial, struct test_report *tested)
{
    struct uses macros =
        uses_of("int a = __FILE__[6] + __DATE__[0];\n"
                "template <class F> __device__ __noinline__ int call(F f) { return f(); }\n"
                "__global__ void test(int *x) { *x = call([=] { return *x; }); }\n",
                TEXTS("-default-device", "-G"));
    struct uses others = uses_of("int a = __BASE_FILE__[6] + __TIME__[0];\n", trial->options);
    struct uses builtin = uses_of("int a = __builtin_FILE()[6];\n", trial->options);
    return (macros.name && macros.clock && macros.line_count && !macros.made_up_name &&
            others.name && others.clock && !others.made_up_name && builtin.name) ||
           fail(tested, "one was not noticed");
}

static void *do_nothing(void *nothing)
{
    return nothing;
}

/* Each libc has its own calls for that. A library that a user has brought gets none. */
static bool try_thread(const struct trial *trial, struct test_report *tested)
{
    (void)trial;
    pthread_t thread;
    return user_nvrtc_is_held() ||
           (pthread_create(&thread, NULL, do_nothing, NULL) == 0 &&
            pthread_join(thread, NULL) == 0) ||
           fail(tested, "it could not be started");
}

static unsigned version_of(struct bytes data, enum input_type type)
{
    const struct code_unit *unit = data.size ? container_units(data, type, arena) : NULL;
    return unit ? unit->version : 0;
}

/* This only learns a version. If it fails, a user's LTO build gets NVRTC's own message. */
static bool try_ltoir(const struct trial *trial, struct test_report *tested)
{
    struct work work = test_work(trial->source, trial->options);
    work.job->output = OUTPUT_LTOIR;
    work.job->flags = JOB_LTO;
    if (succeeds(&work, tested))
        tested->ltoir_version = version_of(work.outcome.image, INPUT_LTOIR);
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
    {"uses of the source's name and of the clock", FEATURE_USES, try_uses, NULL,
     TEXTS("-default-device"), NULL},
    {"a thread", FEATURE_THREADS, try_thread, NULL, NULL, NULL},
    {"LTO-IR", FEATURE_CURRENT_FOLDER, try_ltoir, KERNEL, TEXTS("-dlto"), NULL},
    {"using a precompiled header", FEATURE_PCH, try_using_pch,
     "#include <bulk.h>\n__global__ void test(float *x) { *x = bulk(*x); }\n", TEXTS("-I/far"),
     NULL},
};

/* NULL if its feature is off already, or on failure. */
static struct fork *start(const struct trial *trial, struct test_report *tested,
                          const struct report *report)
{
    *tested = (struct test_report){0};
    if (report->off[trial->feature][0])
        return NULL;
    struct fork *child = apart_start();
    if (!child) {
        fail(tested, "it could not be started");
    } else if (child->pid == 0) {
        const char *obstacle = serve_isolate(true);
        tested->passed = obstacle ? fail(tested, obstacle) : trial->run(trial, tested);
        _Exit(0);
    }
    return child;
}

static void judge(const struct trial *trial, struct test_report tested, struct report *report)
{
    char *reason = report->off[trial->feature];
    if (!tested.passed && !reason[0])
        snprintf(reason, sizeof report->off[0], "the start-up test of %s failed: %.*s",
                 trial->assumption, (int)sizeof tested.detail,
                 tested.detail[0] ? tested.detail : CRASHED);
    report->lists_pch_names |= tested.lists_pch_names != 0;
    if (tested.ltoir_version)
        report->ltoir_version = tested.ltoir_version;
}

void selftest_run(struct report *report)
{
    enum {
        LAST = COUNT(trials) - 1
    };
    struct fork *children[COUNT(trials)] = {0};
    struct test_report *tested = apart_share(COUNT(trials) * sizeof *tested);
    arena = arena_new();
    pch = memfd_create("cupj-pch", MFD_CLOEXEC);
    for (size_t i = 0; i < LAST; i++)
        children[i] = start(&trials[i], &tested[i], report);
    for (size_t i = 0; i <= LAST; i++) {
        apart_await(children[i]);
        /* One that died may have been killed from outside, and a feature stays off for long. */
        if (!tested[i].passed && !tested[i].detail[0])
            apart_await(start(&trials[i], &tested[i], report));
        judge(&trials[i], tested[i], report);
        if (i == 0)
            children[LAST] = start(&trials[LAST], &tested[LAST], report);
    }
    descriptor_close(&pch);
    arena_release(arena);
    munmap(tested, COUNT(trials) * sizeof *tested);

    if (report->off[FEATURE_NEW_OUTPUTS][0])
        nvrtc_forget_new_outputs();
    compile_restrict(report);
}

static void read_versions(struct bytes ptx, struct report *report)
{
    report->ptx_version = version_of(ptx, INPUT_PTX);
    const char *release = ptx.size ? strstr(ptx.data, ", V") : NULL;
    if (release)
        snprintf(report->release, sizeof report->release, "%.*s", (int)strcspn(release + 3, "\n"),
                 release + 3);
}

bool selftest_compile(struct report *report)
{
    arena = arena_new();
    struct test_report tested;
    struct work work = test_work(KERNEL, TEXTS("-arch=sm_90"));
    if (succeeds(&work, &tested))
        read_versions(work.outcome.image, report);
    else
        snprintf(report->problem, sizeof report->problem, "a test compile failed: %s",
                 tested.detail);
    buffer_free(&work.log);
    arena_release(arena);
    return !report->problem[0];
}

/* The text may lack its NUL. */
#define TAKE_TEXT(to, from, member)                                                                \
    snprintf((to)->member, sizeof(to)->member, "%.*s", (int)sizeof(to)->member, (from)->member)

/* Takes only what exact compiles go by, none of which reaches beyond this library's own results. */
bool selftest_compile_apart(struct report *report)
{
    struct report *told = apart_share(sizeof *told);
    snprintf(told->problem, sizeof told->problem, "a test compile failed: " CRASHED);
    struct fork *child = apart_start();
    if (!child) {
        snprintf(told->problem, sizeof told->problem, "a test compile could not be started: %m");
    } else if (child->pid == 0) {
        const char *obstacle = serve_isolate(true); /* it fills in the fork's copy of the report */
        if (!obstacle)
            selftest_compile(report);
        *told = *report;
        if (obstacle)
            snprintf(told->problem, sizeof told->problem, "%s", obstacle);
        _Exit(0);
    }
    apart_await(child);

    TAKE_TEXT(report, told, problem);
    TAKE_TEXT(report, told, release);
    TAKE_TEXT(report, told, build_id);
    TAKE_TEXT(report, told, off[FEATURE_PCH]);
    report->takes_pch_options = *(unsigned char *)&told->takes_pch_options != 0;
    munmap(told, sizeof *told);
    return !report->problem[0];
}
