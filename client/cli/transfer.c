#include "client/cli/transfer.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/command.h"
#include "client/cli/output.h"
#include "client/cli/summary.h"
#include "client/lib/archive.h"
#include "client/lib/client.h"

static bool complain_of(const struct error *error)
{
    return complain("%s%s%s", error->message, *error->hint ? "; " : "", error->hint);
}

/* Writing a file. */

struct exporting {
    struct draft draft;
    struct archive_writer writer;
    int failure; /* an errno, or 0 */
};

static bool begin(struct exporting *exporting, const char *path)
{
    *exporting = (struct exporting){.writer.fd = -1};
    if (output_is_stream(path))
        return complain("cannot write %s: results need a regular file", path);
    exporting->writer.fd = draft_open(&exporting->draft, path);
    return exporting->writer.fd >= 0 || complain("cannot write %s: %m", path);
}

static void add(void *context, struct bytes result)
{
    struct exporting *exporting = context;
    if (!exporting->failure && !archive_add(&exporting->writer, result))
        exporting->failure = errno;
}

/* Frees it. Unless it `is_wanted`, what was at its path stays. */
static bool finish(struct exporting *exporting, bool is_wanted)
{
    struct archive_writer *writer = &exporting->writer;
    int failure = exporting->failure;
    bool is_left =
        is_wanted && !failure && !writer->count && access(exporting->draft.target, F_OK) == 0;
    if (is_left)
        complain("there are no results, so %s is left as it was", exporting->draft.target);
    is_wanted &= !is_left;
    bool is_whole = archive_finish(writer, is_wanted && !failure) && fsync(writer->fd) == 0;
    errno = failure ? failure : errno;
    if (is_wanted && !is_whole)
        complain("cannot write %s: %m", exporting->draft.target);
    is_whole = is_whole && draft_publish(&exporting->draft);
    if (is_whole)
        print_line(stderr, "exported %lu results, %s, to %s", writer->count,
                   quantity_of_bytes((double)writer->bytes).text, exporting->draft.target);
    if (writer->fd >= 0)
        close(writer->fd);
    draft_free(&exporting->draft);
    return is_whole || is_left;
}

/* export. */

static volatile sig_atomic_t ending_signal;

static void note_signal(int number)
{
    ending_signal = number;
}

/* So that no draft is left. */
static void put_off_signals(void)
{
    static const int ending[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT(ending); i++)
        if (signal(ending[i], note_signal) == SIG_IGN)
            signal(ending[i], SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

static enum exit_status run_export(struct session *session, const struct arguments *arguments)
{
    struct exporting exporting;
    enum exit_status status = begin(&exporting, arguments->operands[0]) ? EXIT_DONE : EXIT_USAGE;
    session->client->take_result = add;
    session->client->result_context = &exporting;
    put_off_signals();
    for (bool has_more = true; has_more && !status && !exporting.failure && !ending_signal;) {
        cupj_result *reply = session_ask(session, "export");
        has_more = cJSON_IsTrue(json_member(result_reply(reply), "more"));
        double unnamed = json_number(result_reply(reply), "unnamed");
        if (unnamed > 0)
            complain("%.0f results of an earlier release are left out, until a job uses them again",
                     unnamed);
        if (!has_more && cJSON_IsTrue(json_member(result_reply(reply), "shared")))
            complain(
                "under --share-users, what the daemon compiled is left out; `run --export` has it");
        status = reply_finish(reply, false, NULL);
    }
    bool is_written = finish(&exporting, !status && !ending_signal);
    if (ending_signal)
        exit(128 + ending_signal);
    return status || is_written ? status : EXIT_USAGE;
}

const struct command export_command = {
    .name = "export",
    .summary = "write all your results to a file",
    .operands = "FILE",
    .least_operands = 1,
    .most_operands = 1,
    .run = run_export,
};

/* run --export. */

/* Removes the spool. Returns whether it was whole. */
static bool empty_spool(const char *spool, struct exporting *exporting)
{
    DIR *folder = opendir(spool);
    struct buffer result = {0};
    bool is_whole = false;
    for (struct dirent *file; folder && (file = readdir(folder));) {
        char *path = formatted("%s/%s", spool, file->d_name);
        is_whole |= strcmp(file->d_name, SPOOL_IS_WHOLE) == 0;
        result.size = 0;
        if (file->d_name[0] != '.' && buffer_read_file(&result, path, SIZE_MAX))
            add(exporting, buffer_bytes(&result));
        else if (file->d_name[0] != '.')
            exporting->failure = errno;
        unlink(path);
        free(path);
    }
    if (folder)
        closedir(folder);
    buffer_free(&result);
    rmdir(spool);
    return is_whole;
}

/* NULL on failure. */
static char *make_spool(const struct draft *draft)
{
    char *spool = formatted("%s.spool", draft->path);
    char *mark = formatted("%s/" SPOOL_IS_WHOLE, spool), *whole = NULL;
    if (mkdir(spool, 0700) == 0 && bytes_write_file(mark, bytes_of("")))
        whole = realpath(spool, NULL);
    if (!whole) {
        complain("cannot make %s: %m", spool);
        rmdir(spool);
    }
    free(mark);
    free(spool);
    return whole;
}

/* A server is warmed up and then stopped, so a job that fails has results too. */
bool transfer_export_job(const char *path)
{
    struct exporting exporting;
    char *spool = begin(&exporting, path) ? make_spool(&exporting.draft) : NULL;
    if (!spool)
        return finish(&exporting, false);
    int status =
        setenv(SPOOL_VARIABLE, spool, true) == 0 ? stay_as_parent(&exporting.writer.fd, 1) : 0;
    if (status == IS_JOB) {
        free(spool);
        exporting.draft.exists = false; /* it is the parent's */
        draft_free(&exporting.draft);
        return true;
    }
    bool is_whole = empty_spool(spool, &exporting);
    if (!is_whole)
        complain("cannot write %s: some of the job's results are missing, since the daemon was "
                 "away or refused them, or %s could not be written to",
                 path, spool);
    else if (!exporting.writer.count && !exporting.failure)
        complain("the job used no result, as when the frameworks' own caches are warm");
    bool is_written = finish(&exporting, is_whole);
    _Exit(status || is_written ? status : is_whole ? EXIT_USAGE : EXIT_SERVICE);
}

/* import and --seed. */

bool transfer_check_seed(const char *path)
{
    struct archive archive;
    struct error error;
    bool is_sound = archive_open(&archive, path, &error) && archive_check_index(&archive, &error);
    archive_close(&archive);
    return is_sound || complain_of(&error);
}

struct importing {
    struct session *session; /* NULL while the files are only checked */
    double bytes, room;
    bool is_in_memory;
};

static enum exit_status import_result(struct importing *importing, struct bytes result)
{
    cupj_result *reply = session_call(importing->session, "import", "result", result);
    if (cupj_result_status(reply) == CUPJ_OK) {
        importing->bytes += (double)result.size;
        importing->room = json_number(result_reply(reply), "room");
        importing->is_in_memory = strcmp(cupj_result_cache(reply), tier_words[TIER_MEMORY]) == 0;
    }
    return reply_finish(reply, false, NULL);
}

static enum exit_status import_file(struct importing *importing, const char *path)
{
    struct archive archive;
    struct error error;
    struct buffer result = {0};
    enum exit_status status = EXIT_DONE;
    bool is_sound = archive_open(&archive, path, &error) && archive_check_index(&archive, &error);
    uint64_t done = 0;
    while (is_sound && !status && done < archive.count &&
           (is_sound = archive_read(&archive, done, &result, &error))) {
        if (importing->session)
            status = import_result(importing, buffer_bytes(&result));
        done += !status;
    }
    if (importing->session)
        print_line(stderr, "imported %lu of %lu results from %s", done, archive.count, path);
    archive_close(&archive);
    buffer_free(&result);
    return is_sound || complain_of(&error) ? status : EXIT_USAGE;
}

static enum exit_status run_import(struct session *session, const struct arguments *arguments)
{
    struct importing importing = {0};
    enum exit_status status = EXIT_DONE;
    for (size_t i = 0; i < arguments->operand_count && !status; i++)
        status = import_file(&importing, arguments->operands[i]);
    importing.session = session;
    for (size_t i = 0; i < arguments->operand_count && !status; i++)
        status = import_file(&importing, arguments->operands[i]);
    if (importing.is_in_memory)
        complain("they are in memory alone, and last only as long as the daemon");
    if (status || importing.bytes <= importing.room)
        return status;
    complain("they take %s, and the cache holds %s, so the first are gone again; raise cupjd's %s, "
             "or use --seed",
             quantity_of_bytes(importing.bytes).text, quantity_of_bytes(importing.room).text,
             importing.is_in_memory ? "--memory-size" : "--cache-size");
    return EXIT_USAGE;
}

const struct command import_command = {
    .name = "import",
    .summary = "add the results in files from export to yours",
    .operands = "FILE...",
    .least_operands = 1,
    .most_operands = ANY_NUMBER,
    .run = run_import,
};
