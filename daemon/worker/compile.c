#include "daemon/worker/compile.h"

#include <stdio.h>
#include <string.h>

#include "daemon/worker/files.h"
#include "daemon/worker/nvrtc.h"

#define PCH_USED "using precompiled header file \"" FILES_PCH "\"\n"
#define PCH_MADE "creating precompiled header file \"" FILES_PCH "\"\n"

/* Under this, using a precompiled header takes as long as parsing. */
#define MUCH_HEADER_BYTES (32 * KIB)

static bool run(struct work *work, const char *option)
{
    struct arena *arena = work->job->arena;
    struct strings extra = {0};
    const struct strings *folders = headers_folders();
    for (size_t i = 0; i < folders->count && !(work->job->flags & JOB_EXACT); i++)
        strings_add(&extra, arena, arena_printf(arena, "-I%s", folders->items[i]));
    if (option)
        strings_add(&extra, arena, option);
    /* Instantiated early, a template would miss the overloads that the source declares after it. */
    if (option && strstr(option, FILES_PCH))
        strings_add(&extra, arena, "--instantiate-templates-in-pch=false");
    return nvrtc_run(work, &extra);
}

/* Takes NVRTC's line about the precompiled header out of the log. False if it is not there. */
static bool remove_notice(struct work *work, const char *notice)
{
    const char *line =
        arena_printf(work->job->arena, "\"%s\": %s", work->job->parts[0].name, notice);
    struct buffer *log = &work->log;
    char *at = log->size ? memmem(log->data, log->size, line, strlen(line)) : NULL;
    if (!at)
        return false;
    log->size -= strlen(line);
    memmove(at, at + strlen(line), log->size - (size_t)(at - log->data));
    return true;
}

/* True if this gave what a plain compile would have. A message can point at the text that the
 * header was made from, and an error can be the header's fault. */
static bool run_with_pch(struct work *work)
{
    return run(work, "--use-pch=" FILES_PCH) && remove_notice(work, PCH_USED) &&
           !bytes_contain(buffer_bytes(&work->log), PCH_SOURCE_NAME);
}

/* NVRTC declares kernel launches and the cuda* calls only under -rdc. */
static bool wants_device_runtime(struct bytes log)
{
    return bytes_contain(log, "device-side kernel launch could not be processed") ||
           bytes_contain(log, "identifier \"cuda");
}

/* Whether `text` reached an output. PTX spells a string as a list of numbers. */
static bool shows(const struct work *work, struct bytes text)
{
    struct buffer spelled = {0};
    for (size_t i = 0; i < text.size; i++)
        buffer_printf(&spelled, i ? ", %u" : "%u", (uint8_t)text.data[i]);
    const char *plain = arena_text(work->job->arena, text);
    bool found = bytes_contain(work->outcome.outputs[OUTPUT_PTX], buffer_text(&spelled));
    for (size_t i = 0; i < OUTPUT_COUNT; i++)
        found = found || bytes_contain(work->outcome.outputs[i], plain);
    buffer_free(&spelled);
    return found;
}

static bool mentions_file(struct bytes text)
{
    return bytes_contain(text, "__FILE__") || bytes_contain(text, "__builtin_FILE") ||
           bytes_contain(text, "source_location");
}

/* In the log, the folder may stand as part of the source's name: the daemon puts another in its
 * place. */
static bool depends_on_folder(const struct work *work, const struct findings *findings)
{
    const struct job *job = work->job;
    struct bytes folder = job_folder(job), log = buffer_bytes(&work->log);
    const char *text = arena_text(job->arena, folder);
    bool depends = findings->base_file || findings->name_length || shows(work, folder);
    for (size_t i = 0; i < job->part_count; i++)
        depends =
            depends || bytes_contain(job->parts[i].data, text) || mentions_file(job->parts[i].data);
    for (size_t i = 0; i < job->options.count; i++)
        depends = depends || mentions_file(bytes_of(job->options.items[i]));
    for (const char *at; !depends && (at = memmem(log.data, log.size, folder.data, folder.size));) {
        log = bytes_after(log, (size_t)(at - log.data));
        depends = !bytes_start_with(log, job->parts[0].name);
        log = bytes_after(log, folder.size);
    }
    return depends;
}

/* Token pasting can spell __DATE__ where no search of the text finds it. */
static bool shows_clock(const struct work *work, const char *now)
{
    char date[12];
    snprintf(date, sizeof date, "%.7s%.4s", now + 4, now + 20);
    return now[0] && (shows(work, bytes_of(date)) || shows(work, (struct bytes){now + 11, 8}));
}

static void set_flags(struct work *work, const struct findings *findings)
{
    const struct job *job = work->job;
    if (findings->clock || findings->unreadable || shows_clock(work, findings->now))
        work->outcome.flags |= OUTCOME_VOLATILE;
    size_t header_bytes =
        findings->bytes +
        (work->outcome.flags & OUTCOME_USED_PCH ? 0 : job_size(job) - job->parts[0].data.size);
    if (header_bytes >= MUCH_HEADER_BYTES)
        work->outcome.flags |= OUTCOME_READ_MUCH;
    if (job->flags & JOB_ANY_FOLDER && depends_on_folder(work, findings))
        work->outcome.flags |= OUTCOME_SHOWS_FOLDER;
}

static void explain_failure(struct work *work, const struct findings *findings)
{
    unsigned status = work->outcome.nvrtc_status;
    if (findings->binary && !(work->job->flags & JOB_EXACT)) {
        work_fail(work, CODE_BAD_REQUEST, "%s has a NUL byte at offset %zu", findings->binary,
                  findings->nul_offset);
        work_hint(work, "save as UTF-8");
    } else if (status == NVRTC_ERROR_INVALID_OPTION) {
        work->outcome.code = CODE_BAD_REQUEST;
    } else if ((status == NVRTC_ERROR_COMPILATION ||
                status == NVRTC_ERROR_NAME_EXPRESSION_NOT_VALID) &&
               !bytes_contain(buffer_bytes(&work->log), "error: out of memory")) {
        /* A whole program is linked by its assembler. */
        bool undefined = bytes_contain(buffer_bytes(&work->log), "Unresolved extern");
        work->outcome.code = undefined ? CODE_LINK_FAILED : CODE_COMPILE_FAILED;
    } else {
        work_fail(work, CODE_WORKER_DIED, "NVRTC gave up with %s", nvrtc_status_name(status));
        work->last = true;
    }
}

static void begin(struct work *work)
{
    const struct job *job = work->job;
    files_begin(work);
    for (size_t i = 0; i < job->part_count; i++)
        files_scan(job->parts[i].data);
    for (size_t i = 0; i < job->options.count; i++)
        files_scan(bytes_of(job->options.items[i]));
}

void compile_run(struct work *work)
{
    const struct job *job = work->job;
    begin(work);
    bool with_pch = work->pch >= 0 && run_with_pch(work);
    bool compiled = with_pch || run(work, NULL);
    if (!compiled && job->flags & JOB_MAY_RELOCATE &&
        wants_device_runtime(buffer_bytes(&work->log)))
        compiled = run(work, "-rdc=true");
    struct findings findings = files_end();

    work->outcome.flags = with_pch ? OUTCOME_USED_PCH : 0;
    set_flags(work, &findings);
    if (!compiled)
        explain_failure(work, &findings);
    if (job->flags & JOB_EXACT)
        return;
    struct buffer log = buffer_move(&work->log);
    work_log(work, buffer_bytes(&log));
    buffer_free(&log);
    struct bytes *ptx = &work->outcome.outputs[OUTPUT_PTX];
    ptx->size -= ptx->size > 0; /* its NUL */
}

void compile_pch(struct work *work)
{
    begin(work);
    bool made = run(work, "--create-pch=" FILES_PCH) && remove_notice(work, PCH_MADE);
    struct findings findings = files_end();
    set_flags(work, &findings);
    memset(work->outcome.outputs, 0, sizeof work->outcome.outputs);
    /* A warning from a header would vanish from the logs of those who use it. */
    if (!made || buffer_text(&work->log)[0] || findings.base_file ||
        (work->outcome.flags & (OUTCOME_VOLATILE | OUTCOME_READ_MUCH)) != OUTCOME_READ_MUCH)
        work_fail(work, CODE_COMPILE_FAILED, "these headers cannot be precompiled");
}
