#include "client/lib/record.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/base/files.h"

#define LOCK_MS 500
#define PART ".part-"
#define MOST_BYTES (SIZE_MAX / 8)
#define TITLE "cupj record "
#define HEADING TITLE "1\n"
#define MARK "\n\xC5\x9Bjob\xFF\n"

struct cupj_record {
    struct buffer content;
    struct bytes left;
    size_t damaged;
    struct error error;
};

struct buffer record_path(const char *pattern)
{
    char host[HOST_NAME_MAX + 1] = "";
    struct buffer path = {0};
    gethostname(host, sizeof host - 1);
    for (const char *mark; (mark = strstr(pattern, "%h")); pattern = mark + 2)
        buffer_printf(&path, "%.*s%s", (int)(mark - pattern), pattern, host);
    buffer_add_text(&path, pattern);
    return path;
}

static bool error_from_errno(struct error *error)
{
    return error_set(error, CODE_BAD_REQUEST, "%s", strerror(errno));
}

static bool check_heading(struct bytes start, struct error *error)
{
    if (bytes_start_with(start, HEADING))
        return true;
    if (bytes_start_with(start, TITLE "1\r"))
        return error_set(error, CODE_BAD_REQUEST,
                         "its line ends were converted; copy it as a binary file");
    return error_set(error, CODE_BAD_REQUEST,
                     bytes_start_with(start, TITLE) ? "it is in a newer format; use a newer cupj"
                                                    : "it is not a record file");
}

static int open_to_append(const char *path, struct error *error)
{
    struct stat status;
    int fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600);
    if (fd < 0) {
        error_from_errno(error);
    } else if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid()) {
        error_set(error, CODE_BAD_REQUEST, "it is not a file of your own");
        close(fd);
        fd = -1;
    }
    return fd;
}

/* False if another process has held the lock throughout. True also where there are no locks. */
static bool await_lock(int fd)
{
    for (int64_t deadline = clock_ms() + LOCK_MS; clock_ms() < deadline; clock_sleep(1))
        if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            return true;
    return false;
}

/* Two writers without the lock may both write the heading, and the reader skips the second. */
static bool write_entries(int fd, struct bytes entries, struct error *error)
{
    char start[sizeof HEADING];
    struct stat status;
    ssize_t size = pread(fd, start, sizeof start, 0);
    if (size != 0 && !check_heading((struct bytes){start, size > 0 ? (size_t)size : 0}, error))
        return false;
    /* It holds source code. */
    if (fstat(fd, &status) != 0 || (status.st_mode & 077 && fchmod(fd, 0600) != 0) ||
        (size == 0 && write(fd, HEADING, strlen(HEADING)) < 0))
        return error_from_errno(error);
    return write(fd, entries.data, entries.size) == (ssize_t)entries.size;
}

/* A part has the writers of one host only, so it needs no lock. */
static void append_to_part(const char *pattern, struct bytes entries, struct error *error)
{
    struct buffer path = record_path(pattern), host = record_path("%h");
    buffer_printf(&path, PART "%s", buffer_text(&host));
    int fd = path.failed ? -1 : open_to_append(buffer_text(&path), error);
    if (fd >= 0) {
        write_entries(fd, entries, error);
        close(fd);
    }
    buffer_free(&host);
    buffer_free(&path);
}

/* One host's kernel keeps each append whole. Only the lock does so among hosts. */
static void append(const char *pattern, struct bytes entries, struct error *error)
{
    struct buffer path = record_path(pattern);
    int fd = open_to_append(buffer_text(&path), error);
    if (fd >= 0) {
        if (await_lock(fd) || !filesystem_of(AT_FDCWD, buffer_text(&path)).is_remote)
            write_entries(fd, entries, error);
        else
            append_to_part(pattern, entries, error);
        flock(fd, LOCK_UN); /* close() would not do it if another thread has forked meanwhile */
        close(fd);
    }
    buffer_free(&path);
}

static bool is_worth_replaying(const cupj_request *request, const cupj_result *result)
{
    cupj_status status = cupj_result_status(result);
    return request && !request_op(request) && (status == CUPJ_OK || status > CUPJ_LINK_FAILED) &&
           status != CUPJ_NO_MEMORY;
}

void record_append(const char *pattern, const cupj_request *const *requests,
                   cupj_result *const *results, size_t count, const char *cwd)
{
    struct buffer entries = {0};
    for (size_t i = 0; i < count; i++) {
        if (!is_worth_replaying(requests[i], results[i]))
            continue;
        cupj_request noted = {0};
        if (cwd) /* first, so that one of the request's own wins */
            request_add(&noted, ITEM_FIELD, field_words[FIELD_CWD], bytes_of(cwd));
        buffer_add_bytes(&noted.items, buffer_bytes(&requests[i]->items));
        buffer_add_text(&entries, MARK);
        buffer_add_u64(&entries, bytes_checksum(buffer_bytes(&noted.items)));
        buffer_add_sized(&entries, buffer_bytes(&noted.items));
        entries.failed |= noted.items.failed;
        buffer_free(&noted.items);
    }
    struct error ignored;
    if (entries.size && !entries.failed)
        append(pattern, buffer_bytes(&entries), &ignored);
    buffer_free(&entries);
}

cupj_record *cupj_record_create(const char *path)
{
    cupj_record *record = calloc(1, sizeof *record);
    if (record)
        append(path ? path : "", bytes_of(""), &record->error);
    return record;
}

/* Joins them to the content, as cat would. One that cannot be read counts as damaged. */
static void read_parts(cupj_record *record, const char *path, uid_t owner)
{
    struct buffer pattern = {0};
    for (const char *c = path; *c; c++)
        buffer_printf(&pattern, strchr("*?[\\", *c) ? "\\%c" : "%c", *c);
    buffer_add_text(&pattern, PART "*");
    glob_t parts = {0};
    glob(buffer_text(&pattern), 0, NULL, &parts);
    for (size_t i = 0; i < parts.gl_pathc; i++) {
        struct stat status;
        int fd = open(parts.gl_pathv[i], O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC);
        record->damaged += fd < 0 || fstat(fd, &status) != 0 || status.st_uid != owner ||
                           !buffer_read(&record->content, fd, MOST_BYTES);
        if (fd >= 0)
            close(fd);
    }
    globfree(&parts);
    buffer_free(&pattern);
}

static bool read_file(cupj_record *record, const char *path)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(&record->error);
    bool whole = fstat(fd, &status) == 0 && buffer_read(&record->content, fd, MOST_BYTES);
    if (whole)
        read_parts(record, path, status.st_uid);
    else
        error_from_errno(&record->error);
    close(fd);
    return whole;
}

cupj_record *cupj_record_open(const char *path)
{
    cupj_record *record = calloc(1, sizeof *record);
    struct buffer named = record_path(path ? path : "");
    if (record && read_file(record, buffer_text(&named)) &&
        check_heading(buffer_bytes(&record->content), &record->error))
        record->left = bytes_after(buffer_bytes(&record->content), strlen(HEADING));
    buffer_free(&named);
    return record;
}

void cupj_record_free(cupj_record *record)
{
    if (record)
        buffer_free(&record->content);
    free(record);
}

const char *cupj_record_problem(const cupj_record *record)
{
    return record ? record->error.message : "out of memory";
}

size_t cupj_record_damaged(const cupj_record *record)
{
    return record ? record->damaged : 0;
}

static bool is_log_of_a_build(struct bytes log)
{
    struct reader items = {log, false};
    struct item item;
    while (item_next(&items, &item))
        if (item.tag >= ITEM_OP)
            return false;
    return reader_done(&items);
}

/* A process that was killed as it wrote leaves a cut entry, and others may have written after it.
 */
static bool next_entry(cupj_record *record, struct bytes *log)
{
    while (record->left.size) {
        struct reader reader = {record->left, false};
        bool marked = bytes_equal(reader_bytes(&reader, strlen(MARK)), bytes_of(MARK));
        uint64_t sum = reader_u64(&reader);
        *log = reader_sized(&reader);
        if (marked && !reader.failed && sum == bytes_checksum(*log) && is_log_of_a_build(*log)) {
            record->left = reader.left;
            return true;
        }
        /* Files joined with cat have further headings. */
        record->damaged += !bytes_start_with(record->left, HEADING);
        const char *mark = memmem(record->left.data + 1, record->left.size - 1, MARK, strlen(MARK));
        record->left =
            bytes_after(record->left, mark ? (size_t)(mark - record->left.data) : SIZE_MAX);
    }
    return false;
}

cupj_request *cupj_record_next(cupj_record *record)
{
    struct bytes log;
    cupj_request *request = record && next_entry(record, &log) ? cupj_request_new() : NULL;
    if (request)
        buffer_add_bytes(&request->items, log);
    return request;
}
