/* cupj-client warm: replays recorded builds, so that the job finds them made. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/cli/command.h"
#include "client/cli/print.h"
#include "client/cli/transfer.h"
#include "util/locate.h"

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

/* Where a program that was started here would find one. A folder of $PATH is an environment's bin/.
 */
static bool locate_in_environment(char path[PATH_MAX])
{
    static const char *const places[][2] = {
        {"PYTHONPATH", "."}, {"PATH", ".."}, {"LD_LIBRARY_PATH", "."}};
    bool found = false;
    for (size_t i = 0; i < COUNT(places) && !found; i++) {
        const char *list = getenv(places[i][0]);
        char *folders = formatted("%s", list ? list : "");
        for (char *folder, *rest = folders; !found && (folder = strtok_r(rest, ":", &rest));) {
            char *root = formatted("%s/%s", folder, places[i][1]);
            found = locate_nvrtc(root, path);
            free(root);
        }
        free(folders);
    }
    return found;
}

/* Does for the preload's builds what the preload will, so that both come to the same daemon. */
static bool provide_for(struct warming *warming, const cupj_request *request)
{
    const char *build_id = cupj_get(request, "toolkit");
    struct session *session = warming->session;
    const char *library = cupj_get(request, "nvrtc");
    char found[PATH_MAX], real[PATH_MAX];
    if ((locate_nvrtc(warming->nvrtc ? warming->nvrtc : library, found) ||
         locate_in_environment(found)) &&
        realpath(found, real))
        library = real;
    cupj_result *result;
    if (cupj_provide_nvrtc(session->client, build_id, library, &result) == CUPJ_DENIED) {
        complain("the daemon at hand does not serve %s: %s; a private daemon is used", library,
                 cupj_result_message(result));
        cupj_result_free(result);
        if (!session_go_private(session))
            return false;
        cupj_provide_nvrtc(session->client, build_id, library, &result);
    }
    bool provided =
        cupj_result_status(result) == CUPJ_OK ||
        complain("%s: %s; name the job's NVRTC with --nvrtc", library, cupj_result_message(result));
    cupj_result_free(result);
    return provided;
}

/* False if the daemon lacks one. */
static bool provide_toolkits(struct warming *warming)
{
    bool provided = true;
    struct buffer seen = {0};
    for (size_t i = 0; i < warming->count; i++) {
        const char *build_id = cupj_get(warming->requests[i], "toolkit");
        if (*cupj_get(warming->requests[i], "nvrtc") && !strstr(buffer_text(&seen), build_id)) {
            buffer_printf(&seen, "%s ", build_id);
            provided &= provide_for(warming, warming->requests[i]);
        }
    }
    buffer_free(&seen);
    return provided;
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

static bool is_unavailable(const cupj_result *result)
{
    return cupj_result_status(result) == CUPJ_UNAVAILABLE && cupj_result_is_reply(result);
}

/* A daemon that restarts loses the NVRTCs that it was given. What it refused is sent once more. */
static void resend_unavailable(struct warming *warming, size_t count, cupj_result **results)
{
    const cupj_request *requests[BATCH];
    cupj_result *again[BATCH];
    size_t refused = 0;
    for (size_t i = 0; i < count; i++)
        if (is_unavailable(results[i]))
            requests[refused++] = warming->requests[warming->done + i];
    if (!refused || !provide_toolkits(warming))
        return;
    cupj_build_many(warming->session->client, requests, refused, -1, NULL, NULL, again);
    for (size_t i = 0, next = 0; i < count; i++) {
        if (is_unavailable(results[i])) {
            cupj_result_free(results[i]);
            results[i] = again[next++];
        }
    }
}

static void replay(struct warming *warming)
{
    cupj_result *results[BATCH];
    bool provided = provide_toolkits(warming);
    warming->progress = progress_begin("warming");
    while (warming->done < warming->count) {
        size_t count =
            warming->count - warming->done < BATCH ? warming->count - warming->done : BATCH;
        cupj_build_many(warming->session->client,
                        (const cupj_request *const *)warming->requests + warming->done, count, -1,
                        show_progress, warming, results);
        progress_end(&warming->progress);
        if (provided)
            resend_unavailable(warming, count, results);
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

    complain("%s" RECORDED_KINDS,
             warming.count ? "a record has " : "there is nothing to replay: a record has ");
    if (!warming.count) {
        status = EXIT_USAGE;
    } else {
        warming.status = reply_finish(session_ask(session, "ping"), false, NULL);
        if (warming.status == EXIT_DONE)
            replay(&warming);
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
