/* cupj-client warm: replays recorded builds, so that the job finds them made. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/cli/command.h"
#include "client/cli/progress.h"
#include "client/cli/provide.h"
#include "client/cli/seek.h"

/* Results hold their images, so they are dropped after each batch. */
enum {
    BATCH = 2048,
    MOST_SHOWN = 20
};

enum {
    FLAG_ARCH,
    FLAG_NVRTC
};

static const struct flag flags[] = {
    [FLAG_ARCH] = {"--arch", "A", "build for this architecture, and not the recorded one"},
    [FLAG_NVRTC] = {"--nvrtc", "PATH", "where the job's NVRTC is now, if it has moved"},
    {0},
};

struct warming {
    struct session *session;
    const char *arch, *nvrtc; /* or NULL */
    cupj_request **requests;
    size_t count, done;
    struct progress progress;
    size_t built, cached, skipped;
    bool wrong_arch;
    enum exit_status status; /* of the last failure; the program's if nothing was replayed */
};

static bool read_record(struct warming *warming, const char *path)
{
    cupj_record *record = cupj_record_open(path);
    for (cupj_request *request; (request = cupj_record_next(record));) {
        if ((warming->count & (warming->count - 1)) == 0)
            warming->requests = needed(
                reallocarray(warming->requests, 2 * warming->count + 1, sizeof(cupj_request *)));
        warming->requests[warming->count++] = request;
        cupj_retarget(request, warming->arch);
    }
    size_t damaged = cupj_record_damaged(record);
    if (damaged)
        complain("%s: skipped %zu cut or damaged %s", path, damaged,
                 damaged == 1 ? "entry" : "entries");
    warming->skipped += damaged;
    const char *problem = cupj_record_problem(record);
    bool read = !*problem || complain("cannot read %s: %s", path, problem);
    cupj_record_free(record);
    return read;
}

/* Does for the drop-in's builds what `run` will, so that both come to the same daemon and paths. */
static void provide_for(struct warming *warming, const cupj_request *request)
{
    const char *recorded = cupj_get(request, "nvrtc");
    const char *named = warming->nvrtc                ? warming->nvrtc
                        : access(recorded, R_OK) == 0 ? recorded
                                                      : NULL;
    struct search search;
    struct nvrtc nvrtc;
    if (seek_nvrtc(&search, named, (char *[]){"python3", NULL}) &&
        provide_dropin(&nvrtc, search.found) &&
        strcmp(nvrtc.build_id, cupj_get(request, "toolkit")) == 0)
        provide_daemon(warming->session, &nvrtc);
}

static void provide_toolkits(struct warming *warming)
{
    struct buffer seen = {0};
    for (size_t i = 0; i < warming->count; i++) {
        const char *build_id = cupj_get(warming->requests[i], "toolkit");
        if (*cupj_get(warming->requests[i], "nvrtc") && !strstr(buffer_text(&seen), build_id)) {
            buffer_printf(&seen, "%s ", build_id);
            provide_for(warming, warming->requests[i]);
        }
    }
    buffer_free(&seen);
}

static int show_progress(void *context, size_t done, size_t count)
{
    (void)count;
    struct warming *warming = context;
    progress_show_bar(&warming->progress, warming->done + done, warming->count);
    return 0;
}

static void note_result(struct warming *warming, const cupj_result *result)
{
    cupj_status status = cupj_result_status(result);
    if (status == CUPJ_OK) {
        ++*(strcmp(cupj_result_cache(result), "miss") == 0 ? &warming->built : &warming->cached);
        return;
    }
    if (warming->skipped++ < MOST_SHOWN)
        complain("skipped a build: %s: %s", cupj_status_name(status), cupj_result_message(result));
    warming->status = exit_status_of(status);
    warming->wrong_arch |= warming->arch && status == CUPJ_BAD_REQUEST;
}

static void replay(struct warming *warming)
{
    cupj_result *results[BATCH];
    warming->progress = progress_begin("warming");
    while (warming->done < warming->count) {
        size_t count =
            warming->count - warming->done < BATCH ? warming->count - warming->done : BATCH;
        cupj_build_many(warming->session->client,
                        (const cupj_request *const *)warming->requests + warming->done, count, -1,
                        show_progress, warming, results);
        progress_end(&warming->progress);
        for (size_t i = 0; i < count; i++) {
            note_result(warming, results[i]);
            cupj_result_free(results[i]);
        }
        warming->done += count;
    }
    print(stderr, "%zu built, %zu already there, %zu skipped, in %s\n", warming->built,
          warming->cached, warming->skipped,
          quantity_of_time((double)(clock_ms() - warming->progress.began_at)).text);
}

static enum exit_status run_warm(struct session *session, const struct arguments *arguments)
{
    struct warming warming = {.session = session,
                              .arch = arguments_value(arguments, &flags[FLAG_ARCH]),
                              .nvrtc = arguments_value(arguments, &flags[FLAG_NVRTC])};
    enum exit_status status = EXIT_DONE;
    if (warming.arch && (strchr(warming.arch, ',') || !strpbrk(warming.arch, "0123456789"))) {
        complain("--arch takes one architecture, such as sm_90, and not %s", warming.arch);
        return EXIT_USAGE;
    }
    for (size_t i = 0; i < arguments->operand_count; i++)
        if (!read_record(&warming, arguments->operands[i]))
            status = EXIT_USAGE;

    if (warming.count || status == EXIT_DONE) {
        struct reply ping = session_ask(session, "ping");
        if ((warming.status = reply_finish(&ping, false, NULL)) == EXIT_DONE) {
            provide_toolkits(&warming);
            replay(&warming);
        }
    }
    while (warming.count)
        cupj_request_free(warming.requests[--warming.count]);
    free(warming.requests);
    if (warming.wrong_arch && !warming.built) {
        complain("nothing could be built for the architecture %s", warming.arch);
        return EXIT_USAGE;
    }
    return status != EXIT_DONE || warming.built + warming.cached ? status : warming.status;
}

const struct command warm_command = {
    .name = "warm",
    .summary = "replay what run --record noted, on all workers",
    .operands = "FILE...",
    .least_operands = 1,
    .most_operands = ANY_NUMBER,
    .flags = flags,
    .run = run_warm,
};
