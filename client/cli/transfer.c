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
#include "client/cli/ranks.h"
#include "client/cli/summary.h"
#include "client/lib/archive.h"
#include "client/lib/client.h"
#include "client/lib/record.h"

static bool complain_of(const struct error *error)
{
    return complain("%s%s%s", error->message, *error->hint ? "; " : "", error->hint);
}

/* Either way, archive_close() must follow. */
static bool open_checked(struct archive *archive, const char *path, struct error *error)
{
    return archive_open(archive, path, error) && archive_check_index(archive, error);
}

/* Writing a file. */

struct exporting {
    struct draft draft;
    struct archive_writer writer;
    int failure; /* an errno, or 0 */
    uid_t owner; /* of the file that was there at the start, or -1 */
};

static bool can_hold_results(const char *path)
{
    return !output_is_stream(path) ||
           complain("cannot write %s: results need a regular file", path);
}

/* Either way, end() must follow. */
static bool begin(struct exporting *exporting, const char *path)
{
    *exporting = (struct exporting){.writer.fd = -1};
    exporting->writer.fd = draft_open(&exporting->draft, path);
    if (exporting->writer.fd < 0)
        return complain("cannot write %s: %m", path);
    draft_keep_permissions(&exporting->draft, exporting->writer.fd);
    struct stat file;
    exporting->owner = stat(exporting->draft.target, &file) == 0 ? file.st_uid : (uid_t)-1;
    return true;
}

static void add(void *context, struct bytes result)
{
    struct exporting *exporting = context;
    if (!exporting->failure && !archive_add(&exporting->writer, result))
        exporting->failure = errno;
}

/* Such a file must give the draft neither its results nor its permissions. */
static bool has_new_owner(const struct exporting *exporting)
{
    struct stat file, draft;
    return lstat(exporting->draft.target, &file) == 0 && fstat(exporting->writer.fd, &draft) == 0 &&
           file.st_uid != exporting->owner && file.st_uid != draft.st_uid;
}

static bool publish(struct exporting *exporting)
{
    struct archive_writer *writer = &exporting->writer;
    const char *path = exporting->draft.target;
    if (!exporting->failure && !writer->count && access(path, F_OK) == 0) {
        complain("there are no results, so %s is left as it was", path);
        return true;
    }
    errno = exporting->failure;
    if (errno || !archive_finish(writer) || fsync(writer->fd) != 0)
        return complain("cannot write %s: %m", path);
    if (has_new_owner(exporting))
        return complain("cannot write %s: another user has written it meanwhile", path);
    draft_keep_permissions(&exporting->draft, writer->fd); /* they may have changed */
    if (!draft_publish(&exporting->draft))
        return false;
    print_line(stderr, "exported %lu result%s, %s, to %s", writer->count,
               writer->count == 1 ? "" : "s", quantity_of_bytes((double)writer->bytes).text, path);
    return true;
}

/* Unless it was published, what was at its path stays. */
static void end(struct exporting *exporting)
{
    archive_writer_free(&exporting->writer);
    if (exporting->writer.fd >= 0)
        close(exporting->writer.fd);
    draft_free(&exporting->draft);
}

static void warn_of_tenant(struct session *session)
{
    cupj_result *ping = session_ask(session, "ping");
    const char *warning = summary_of_tenant(json_text(result_reply(ping), "tenant"));
    if (warning)
        complain("%s", warning);
    cupj_result_free(ping);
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
    if (!can_hold_results(arguments->operands[0]))
        return EXIT_USAGE;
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
    if (!status && !ending_signal && !exporting.writer.count)
        warn_of_tenant(session);
    if (!status && !ending_signal && !publish(&exporting))
        status = EXIT_USAGE;
    end(&exporting);
    if (ending_signal)
        exit(128 + ending_signal);
    return status;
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

static struct ranks ranks;

/* The path of its mark, or NULL. Others can pass through its folder, but cannot find the mark. */
static char *make_spool(const struct draft *draft)
{
    char *folder = formatted("%s.spool", draft->path), *mark = formatted("%s/XXXXXX", folder);
    int fd = mkdir(folder, 0700) == 0 && chmod(folder, 0711) == 0 ? mkostemp(mark, O_CLOEXEC) : -1;
    bool is_made = fd >= 0 && fchmod(fd, 0622) == 0 && ftruncate(fd, 1) == 0;
    char *whole = is_made ? realpath(mark, NULL) : NULL;
    if (!whole) {
        complain("cannot make %s: %m", folder);
        unlink(mark);
        rmdir(folder);
    }
    if (fd >= 0)
        close(fd);
    free(mark);
    free(folder);
    return whole;
}

/* Removes the spool. Returns whether it was whole. */
static bool empty_spool(const char *mark, struct exporting *exporting)
{
    struct stat status;
    bool is_whole = stat(mark, &status) == 0 && status.st_size;
    char *folder = output_path_beside(mark, "");
    DIR *files = opendir(folder);
    struct buffer result = {0};
    for (struct dirent *file; files && (file = readdir(files));) {
        char *path = output_path_beside(mark, file->d_name);
        bool is_result = strstr(file->d_name, SPOOLED_RESULT);
        result.size = 0;
        if (is_result && buffer_read_file(&result, path, SIZE_MAX))
            add(exporting, buffer_bytes(&result));
        else if (is_result)
            exporting->failure = errno;
        unlink(path);
        free(path);
    }
    if (files)
        closedir(files);
    buffer_free(&result);
    rmdir(folder);
    free(folder);
    return is_whole && files;
}

/* Complains on failure. */
static bool add_from_file(struct exporting *exporting)
{
    struct archive archive;
    struct error error;
    struct buffer result = {0};
    bool is_sound = open_checked(&archive, exporting->draft.target, &error);
    for (uint64_t i = 0;
         is_sound && i < archive.count && (is_sound = archive_read(&archive, i, &result, &error));
         i++)
        add(exporting, buffer_bytes(&result));
    archive_close(&archive);
    buffer_free(&result);
    return is_sound || complain("cannot add to the file that is there: %s", error.message);
}

/* A server is warmed up and then stopped, so that is no failure. */
static bool is_failure(int status)
{
    return status && status != 128 + SIGINT && status != 128 + SIGTERM;
}

static enum exit_status publish_job(struct exporting *exporting, const char *mark, int status)
{
    const char *path = exporting->draft.target;
    if (!empty_spool(mark, exporting)) {
        complain(
            "cannot write %s: some results are missing. The daemon was away or refused them, or a "
            "process could not write beside that file, as on a full disk or under another user",
            path);
        return EXIT_SERVICE;
    }
    if (!ranks_take_turn(&ranks))
        return EXIT_USAGE;
    struct stat file;
    bool is_there = stat(path, &file) == 0 && file.st_size;
    bool is_old = is_there && !ranks_have_written(&ranks);
    if (is_failure(status) && (is_old || !exporting->writer.count)) {
        complain("the command failed, so %s is not written", path);
        return EXIT_DONE;
    }
    if (!exporting->writer.count && !exporting->failure)
        complain("the job used no result, as when the frameworks' own caches are warm");
    /* A job that was stopped may have only a part, as when another of its ranks has failed. */
    bool adds = is_there && (!is_old || (status && exporting->writer.count));
    bool is_whole = !adds || add_from_file(exporting);
    return is_whole && publish(exporting) ? EXIT_DONE : EXIT_USAGE;
}

bool transfer_name_export(const char *pattern)
{
    if (variable_value(SPOOL_VARIABLE))
        return complain("--export cannot be used under another `run --export`");
    struct buffer path = record_path(pattern);
    bool is_named = can_hold_results(buffer_text(&path)) &&
                    ranks_join(&ranks, output_target(buffer_text(&path)));
    buffer_free(&path);
    return is_named;
}

bool transfer_export_job(void)
{
    struct exporting exporting;
    char *mark = begin(&exporting, ranks.path) ? make_spool(&exporting.draft) : NULL;
    if (!mark) {
        end(&exporting);
        return false;
    }
    setenv(SPOOL_VARIABLE, mark, true);
    int status = stay_as_parent((int[]){exporting.writer.fd, ranks.folder}, 2);
    if (status != IS_JOB) {
        enum exit_status own = publish_job(&exporting, mark, status);
        end(&exporting);
        _Exit(own && !is_failure(status) ? (int)own : status);
    }
    free(mark);
    exporting.draft.exists = false; /* it is the parent's */
    end(&exporting);
    return true;
}

/* import and --seed. */

bool transfer_check_seed(const char *path)
{
    struct archive archive;
    struct error error;
    bool is_sound = open_checked(&archive, path, &error);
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
    bool is_sound = open_checked(&archive, path, &error);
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
    if (!is_sound)
        complain_of(&error);
    return is_sound ? status : EXIT_USAGE;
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
    if (!status)
        warn_of_tenant(session);
    if (importing.is_in_memory)
        complain("the results are in memory alone, and last only as long as the daemon");
    if (status || importing.bytes <= importing.room)
        return status;
    complain("the results take %s, and the cache holds %s, so the first are gone again; raise "
             "cupjd's %s, "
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
