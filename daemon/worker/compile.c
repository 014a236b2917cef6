#include "daemon/worker/compile.h"

#include <string.h>
#include <unistd.h>

#include "daemon/worker/files.h"
#include "daemon/worker/nvrtc.h"
#include "daemon/worker/pch.h"
#include "daemon/worker/sandbox.h"
#include "daemon/worker/standins/standins.h"

/* The tools give the same status for a failed allocation as for an error in the code. */
static word_list shortages = {"error: out of memory",
                              "Memory allocation failure",
                              "LLVM ERROR: out of memory",
                              "std::bad_alloc",
                              "Cannot allocate memory",
                              "ERROR_OUT_OF_MEMORY",
                              NULL};

static word_list marks = {"error", "Error", "ERROR", "fatal", NULL};

static bool has_any(struct bytes line, word_list texts)
{
    while (*texts && !bytes_contain(line, *texts))
        texts++;
    return *texts != NULL;
}

/* The source words these errors itself, and may say anything. */
static word_list quotations = {"static assertion failed", "#error directive", NULL};

/* So may a warning. But one about an option has no line end, and an error may follow it. */
static bool only_warns(struct bytes line)
{
    static word_list lesser = {": warning", ": remark", "warning :", "info    :", NULL};
    static word_list grave = {"error:", "error #", "error   :", "fatal   :", NULL};
    return has_any(line, lesser) && !has_any(line, grave);
}

/* Whether the line reports an error, and not just that there were some. */
static bool names_a_cause(struct bytes line)
{
    return has_any(line, marks) && !bytes_contain(line, "aborted due to errors") &&
           !bytes_contain(line, " detected in th");
}

/* True if the work has failed as the input's fault, and the log does not say why. */
static bool is_unexplained(struct work *work)
{
    struct outcome *outcome = &work->outcome;
    if ((outcome->code != CODE_COMPILE_FAILED && outcome->code != CODE_LINK_FAILED) ||
        *outcome->message)
        return false;
    bool short_of_memory = false, explained = false;
    for (struct bytes rest = buffer_bytes(&work->log); rest.size;) {
        struct bytes line = bytes_take_line(&rest);
        if (bytes_start_with(line, " ")) /* it quotes the source */
            continue;
        if (has_any(line, quotations)) {
            explained = true;
        } else if (!only_warns(line)) {
            short_of_memory |= has_any(line, shortages);
            explained |= names_a_cause(line);
        }
    }
    if (short_of_memory) {
        work_fail(work, CODE_WORKER_DIED, "the job ran out of memory");
        work_hint(work, "give the daemon more memory, or lift its ulimit -v");
    }
    return !short_of_memory && !explained;
}

/* The stricter check for NVRTC, which logs each error of the source's. */
static void blame_compile(struct work *work)
{
    if (is_unexplained(work))
        work_fail(work, CODE_WORKER_DIED, "NVRTC failed, and its log names no cause");
}

void blame_check(struct work *work)
{
    if (is_unexplained(work))
        work->outcome.flags |= OUTCOME_VOLATILE;
}

static const struct report *tested; /* NULL until the start-up test is over */

void compile_restrict(const struct report *report)
{
    tested = report;
}

static bool is_on(enum feature feature)
{
    return !tested || !tested->off[feature][0];
}

static bool run(struct work *work, const char *option)
{
    struct arena *arena = work->job->arena;
    struct strings extra = {0};
    const struct strings *folders = headers_folders();
    for (size_t i = 0; i < folders->count && kind_of(work->job)->toolkit_headers; i++)
        strings_add(&extra, arena, arena_printf(arena, "-I%s", folders->items[i]));
    if (option)
        strings_add(&extra, arena, option);
    /* Instantiated early, a template would miss the overloads that the source declares after it. */
    if (option && strstr(option, FILES_PCH))
        strings_add(&extra, arena, "--instantiate-templates-in-pch=false");
    return nvrtc_run(work, &extra);
}

static bool shows_anywhere(const struct work *work, const char *text)
{
    return bytes_contain(buffer_bytes(&work->log), text) ||
           outcome_shows(&work->outcome, bytes_of(text));
}

/* True if this gave what a plain compile would have. A message or __BASE_FILE__ can name a text
 * that the daemon has made up, those texts count as lines, and an error can be the shortcut's
 * fault.
 */
static bool run_with_pch(struct work *work)
{
    struct job *job = work->job;
    if (is_on(FEATURE_THREADS) && !user_nvrtc_is_held())
        pch_heap_expect((size_t)lseek(work->pch, 0, SEEK_END));
    work->job = shortcut_apply(job->shortcut, job);
    bool same = run(work, "--use-pch=" FILES_PCH) && pch_log_restore(work, job->shortcut->log) &&
                !shows_anywhere(work, PCH_MARK);
    work->job = job;
    struct uses uses = uses_so_far();
    return same && !uses.made_up_name && !(uses.line_count && job->flags & (JOB_TIMED | JOB_LTO));
}

/* NVRTC declares kernel launches and the cuda* calls only under -rdc. Early releases of 12 declare
 * them always, and their assembler misses them. */
static bool wants_device_runtime(struct bytes log)
{
    return bytes_contain(log, "device-side kernel launch could not be processed") ||
           bytes_contain(log, "identifier \"cuda") ||
           bytes_contain(log, "Unresolved extern function '__cudaCDP") ||
           bytes_contain(log, "Unresolved extern function 'cuda");
}

/* Two kinds of source that nvcc compiles need one more option here. After `using namespace std`,
 * the stand-in's numeric_limits clashes with the one in cuda/std that it derives from. */
static bool run_plainly(struct work *work)
{
    if (run(work, NULL))
        return true;
    if (kind_of(work->job)->toolkit_headers &&
        bytes_contain(buffer_bytes(&work->log), "\"numeric_limits\" is ambiguous")) {
        strings_add(&work->job->options, work->job->arena, "-D" CUDA_STD_TYPES);
        if (run(work, NULL))
            return true;
    }
    return work->job->flags & JOB_MAY_RELOCATE && wants_device_runtime(buffer_bytes(&work->log)) &&
           run(work, "-rdc=true");
}

/* In the log, the folder may stand as part of the source's name: the daemon puts another in its
 * place. It cannot tell that name from a quotation of the source. */
static bool shows_folder(const struct work *work)
{
    const struct job *job = work->job;
    struct bytes folder = job_folder(job), log = buffer_bytes(&work->log);
    const char *last = (const char *)memrchr(folder.data, '/', folder.size - 1) + 1;
    bool shows = outcome_shows(&work->outcome, (struct bytes){last, strcspn(last, "/")});
    for (const char *at;
         !shows && log.size && (at = memmem(log.data, log.size, folder.data, folder.size));) {
        log = bytes_after(log, (size_t)(at - log.data));
        shows = !bytes_start_with(log, job->parts[0].name) ||
                bytes_contain(job->parts[0].data, job->parts[0].name);
        log = bytes_after(log, folder.size);
    }
    return shows;
}

/* Declarations that were precompiled under the source's name may have used it then. */
static bool may_use_name(const struct work *work, const struct findings *findings)
{
    const struct job *job = work->job;
    bool uses = findings->uses.name;
    for (size_t i = 0;
         work->outcome.flags & OUTCOME_USED_PCH && i < job->shortcut->header_texts.count; i++)
        uses |= strstr(job->shortcut->header_texts.items[i], job->parts[0].name) != NULL;
    return uses;
}

/* Whether the result may hold the made-up current folder or file times. In a cubin or PTX that can
 * be seen, and LTO-IR holds the folder only. Of any other output, nothing is known. */
static bool needs_place(const struct work *work)
{
    const struct outcome *outcome = &work->outcome;
    unsigned flags = work->job->flags;
    if (flags & JOB_TIMED)
        return false;
    for (size_t i = 0; i < outcome->named_count; i++) {
        const char *type = outcome->named[i].type;
        if (outcome->named[i].data.size && strcmp(type, "cubin") != 0 && strcmp(type, "ptx") != 0 &&
            !(flags & JOB_LTO && strcmp(type, "ltoir") == 0))
            return true;
    }
    return !(flags & JOB_LTO) && shows_anywhere(work, FILES_CWD);
}

static void set_flags(struct work *work, const struct findings *findings)
{
    const struct job *job = work->job;
    if (findings->uses.clock || findings->unreadable || !is_on(FEATURE_USES))
        work->outcome.flags |= OUTCOME_VOLATILE;
    size_t header_bytes =
        findings->bytes +
        (work->outcome.flags & OUTCOME_USED_PCH ? 0 : job_size(job) - job->parts[0].data.size);
    if (header_bytes >= MUCH_HEADER_BYTES)
        work->outcome.flags |= OUTCOME_READ_MUCH;
    if (job->flags & JOB_ANY_FOLDER && (may_use_name(work, findings) || shows_folder(work)))
        work->outcome.flags |= OUTCOME_SHOWS_FOLDER;
}

static void explain_failure(struct work *work)
{
    unsigned status = work->outcome.nvrtc_status;
    if (status == NVRTC_ERROR_INVALID_OPTION) {
        work->outcome.code = CODE_BAD_REQUEST;
    } else if (status == NVRTC_ERROR_COMPILATION ||
               status == NVRTC_ERROR_NAME_EXPRESSION_NOT_VALID) {
        /* A whole program is linked by its assembler. */
        bool undefined = bytes_contain(buffer_bytes(&work->log), "Unresolved extern");
        work->outcome.code = undefined ? CODE_LINK_FAILED : CODE_COMPILE_FAILED;
    } else {
        work_fail(work, CODE_WORKER_DIED, "NVRTC gave up with %s", nvrtc_status_name(status));
    }
}

static bool check_feature(struct work *work, enum feature feature, bool used)
{
    return !used || is_on(feature) ||
           work_fail(work, CODE_UNAVAILABLE, "%s is off for this NVRTC: %s", feature_words[feature],
                     tested->off[feature]);
}

/* Whether NVRTC would have done the same in the client's own process. If not, the work has failed.
 */
static bool check_trust(struct work *work, const struct findings *findings)
{
    if (sandbox_denial())
        return work_fail(work, CODE_UNAVAILABLE, "NVRTC called %s, which the sandbox denies",
                         sandbox_denial());
    if (findings->failed)
        return work_fail(work, CODE_UNAVAILABLE, "a worker cannot open %s for NVRTC",
                         findings->failed);
    return check_feature(work, FEATURE_HEADERS, findings->included) &&
           check_feature(work, FEATURE_CURRENT_FOLDER, work->job->flags & (JOB_TIMED | JOB_LTO));
}

/* NVRTC prints what it has no memory left to log. */
static void fail_if_printed(struct work *work)
{
    size_t logged = work->log.size;
    if (work_log_printed(work)) {
        const char *printed = buffer_text(&work->log) + logged;
        work_fail(work, CODE_WORKER_DIED, "NVRTC printed: %.*s", (int)strcspn(printed, "\n"),
                  printed);
    }
}

static void tidy(struct work *work)
{
    struct buffer log = buffer_move(&work->log);
    work_log(work, buffer_bytes(&log));
    buffer_free(&log);
    if (work->outcome.type == OUTPUT_PTX && work->outcome.image.size)
        work->outcome.image.size--; /* its NUL */
}

static void drop_outputs(struct work *work)
{
    work->outcome.image.size = 0;
    work->outcome.named_count = 0;
}

static bool check_threads(struct work *work)
{
    bool splits = false;
    for (size_t i = 0; i < work->job->options.count; i++)
        splits |= strstr(work->job->options.items[i], "split-compile") != NULL;
    if (splits && user_nvrtc_is_held())
        return work_fail(work, CODE_UNAVAILABLE,
                         "an NVRTC that a client has brought gets no threads");
    return check_feature(work, FEATURE_THREADS, splits);
}

/* Runs NVRTC and judges the result. False if that cannot be trusted. */
static bool compile(struct work *work, struct findings *findings)
{
    if (!check_threads(work))
        return false;
    files_begin(work);
    bool with_pch = work->pch >= 0 && work->job->shortcut && run_with_pch(work);
    bool compiled = with_pch || run_plainly(work);
    *findings = files_end();

    work->outcome.flags = with_pch ? OUTCOME_USED_PCH : 0;
    set_flags(work, findings);
    if (!check_trust(work, findings))
        return false;
    if (needs_place(work)) {
        work->outcome.flags |= OUTCOME_NEEDS_PLACE;
        drop_outputs(work);
    } else if (!compiled) {
        explain_failure(work);
    }
    return true;
}

void compile_run(struct work *work)
{
    struct findings findings;
    bool trusted = compile(work, &findings);
    tidy(work);
    if (!trusted)
        return;
    if (work->outcome.code == CODE_OK) {
        work_log_printed(work);
        return;
    }
    if (findings.binary) {
        work_fail(work, CODE_BAD_REQUEST, "%s has a NUL byte at offset %zu", findings.binary,
                  findings.nul_offset);
        work_hint(work, "save as UTF-8");
    }
    fail_if_printed(work);
    blame_compile(work);
}

/* What the client's own NVRTC might say or print otherwise is left to that. */
void compile_exact(struct work *work)
{
    struct findings findings;
    if (!compile(work, &findings))
        return;
    if (findings.unreadable)
        work_fail(work, CODE_UNAVAILABLE, "the client could not read %s", findings.unreadable);
    else if (findings.mistakable)
        work_fail(work, CODE_UNAVAILABLE, "NVRTC may take %s for a header that it has in memory",
                  findings.mistakable);
    else
        fail_if_printed(work);
    blame_compile(work);
}

/* What keeps a precompiled header from being of use; or NULL. */
static const char *flaw_of(struct work *work, bool made, const struct findings *findings)
{
    if (!made && work->outcome.nvrtc_status == NVRTC_ERROR_COMPILATION)
        return "the lines up to the last #include do not compile as a header: put the #include "
               "lines above all code";
    if (!made)
        return "NVRTC does not precompile these headers";
    if (bytes_contain(buffer_bytes(&work->log), PCH_MARK))
        return "a warning names a line above the last #include: mend what it warns of";
    if (findings->uses.made_up_name || findings->include_level)
        return "a header uses __BASE_FILE__ or __INCLUDE_LEVEL__: take that out";
    if (findings->mistakable)
        return "a header on disk has the base name of one in memory, and .. in its path";
    if (findings->redefined)
        return arena_printf(work->job->arena,
                            "a header may define %s anew, and code between the #include lines uses "
                            "it: put the #include lines above all code",
                            findings->redefined);
    if (work->outcome.flags & OUTCOME_VOLATILE)
        return "a header uses __DATE__ or __TIME__, or could not be read: mend that";
    return work->outcome.flags & OUTCOME_READ_MUCH ? NULL
                                                   : "the first headers are too small to pay";
}

void compile_pch(struct work *work)
{
    work->writes_pch = true;
    files_begin(work);
    bool made = run(work, "--create-pch=" FILES_PCH) && pch_log_keep_opening(work);
    struct findings findings = files_end();
    set_flags(work, &findings);
    drop_outputs(work);
    struct bytes names = buffer_bytes(&work->pch_names);
    if (!tested || tested->lists_pch_names)
        memcpy(work_output(work, OUTPUT_OTHER, names.size), names.data, names.size);
    buffer_free(&work->pch_names);
    const char *flaw = flaw_of(work, made, &findings);
    if (check_trust(work, &findings) && flaw)
        work_fail(work, CODE_COMPILE_FAILED, "%s", flaw);
}
