#include "client/lib/record.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define TITLE "cupj record "
#define HEADING TITLE "1\n"
#define MARK "\n\xC5\x9Bjob\xFF\n"

struct cupj_record {
    struct buffer content;
    struct bytes left;
    size_t damaged;
    struct error error;
};

static int open_named(const char *pattern, int flags, struct error *error)
{
    char host[HOST_NAME_MAX + 1] = "";
    struct buffer path = {0};
    gethostname(host, sizeof host - 1);
    for (const char *mark; (mark = strstr(pattern, "%h")); pattern = mark + 2)
        buffer_printf(&path, "%.*s%s", (int)(mark - pattern), pattern, host);
    buffer_add_text(&path, pattern);
    int fd = open(buffer_text(&path), flags | O_NOCTTY | O_CLOEXEC, 0600);
    if (fd < 0)
        error_set(error, CODE_BAD_REQUEST, "%s", strerror(errno));
    buffer_free(&path);
    return fd;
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

static bool prepare_for_append(int fd, struct error *error)
{
    char start[sizeof HEADING];
    struct stat status;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid())
        return error_set(error, CODE_BAD_REQUEST, "it is not a file of your own");
    flock(fd, LOCK_EX);
    ssize_t size = pread(fd, start, sizeof start, 0);
    if (size != 0 && !check_heading((struct bytes){start, size > 0 ? (size_t)size : 0}, error))
        return false;
    /* It holds source code. */
    if ((status.st_mode & 077 && fchmod(fd, 0600) != 0) ||
        (size == 0 && write(fd, HEADING, strlen(HEADING)) < 0))
        return error_set(error, CODE_BAD_REQUEST, "%s", strerror(errno));
    return true;
}

static bool append(const char *pattern, struct bytes entries, struct error *error)
{
    int fd = open_named(pattern, O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK, error);
    if (fd < 0)
        return false;
    bool appended = prepare_for_append(fd, error) &&
                    write(fd, entries.data, entries.size) == (ssize_t)entries.size;
    flock(fd, LOCK_UN); /* close() would not do it if another thread has forked meanwhile */
    close(fd);
    return appended;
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

cupj_record *cupj_record_open(const char *path)
{
    cupj_record *record = calloc(1, sizeof *record);
    int fd = record ? open_named(path ? path : "", O_RDONLY, &record->error) : -1;
    if (fd < 0)
        return record;
    if (!buffer_read(&record->content, fd, SIZE_MAX / 8))
        error_set(&record->error, CODE_BAD_REQUEST, "%s", strerror(errno));
    else if (check_heading(buffer_bytes(&record->content), &record->error))
        record->left = bytes_after(buffer_bytes(&record->content), strlen(HEADING));
    close(fd);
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
