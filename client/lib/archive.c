#include "client/lib/archive.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC "cupj export\n"
#define FORMAT_VERSION 1
#define MOST_OF_A_NAME 8

struct header {
    char magic[sizeof MAGIC - 1];
    uint32_t version;
    uint64_t count, index_offset;
    struct checksum index_checksum;
};

_Static_assert(sizeof(struct header) == 48 && sizeof(struct archive_row) == 64,
               "the format has no padding");

/* Reading. */

static bool is_damaged(const struct archive *archive, const char *how, struct error *error)
{
    error_set(error, CODE_BAD_REQUEST, "%s is damaged: %s", archive->path, how);
    return error_hint(error, "copy it again, as a binary file, or export it again");
}

static bool read_at(const struct archive *archive, void *room, uint64_t size, uint64_t offset,
                    struct error *error)
{
    for (uint64_t done = 0; done < size;) {
        ssize_t got = TEMP_FAILURE_RETRY(
            pread(archive->fd, (char *)room + done, size - done, (off_t)(offset + done)));
        if (got < 0)
            return error_set(error, CODE_BAD_REQUEST, "cannot read %s: %m", archive->path);
        if (got == 0)
            return is_damaged(archive, "it is cut off", error);
        done += (uint64_t)got;
    }
    return true;
}

bool archive_open(struct archive *archive, const char *path, struct error *error)
{
    struct stat status;
    struct header header = {0};
    *archive = (struct archive){path, .fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
    if (archive->fd < 0 || fstat(archive->fd, &status) != 0)
        return error_set(error, CODE_BAD_REQUEST, "cannot read %s: %m", path);
    if (!S_ISREG(status.st_mode))
        return error_set(error, CODE_BAD_REQUEST, "%s is not a regular file", path);
    if (pread(archive->fd, &header, sizeof header, 0) < 0)
        return error_set(error, CODE_BAD_REQUEST, "cannot read %s: %m", path);
    if (memcmp(header.magic, MAGIC, sizeof header.magic - 1) != 0) {
        error_set(error, CODE_BAD_REQUEST, "%s is not a file of results", path);
        return error_hint(error, "`export` makes those; a file from --record is for `warm`");
    }
    if (memcmp(header.magic, MAGIC, sizeof header.magic) != 0)
        return is_damaged(archive, "its line ends were changed", error);
    if (header.version > FORMAT_VERSION) {
        error_set(error, CODE_BAD_REQUEST, "%s has the format %u, and this cupj reads up to %d",
                  path, header.version, FORMAT_VERSION);
        return error_hint(error, "upgrade cupj, or export it again with this release");
    }
    uint64_t size = (uint64_t)status.st_size;
    if (!header.version || header.index_offset < sizeof header || header.index_offset > size ||
        header.count > size ||
        header.count * sizeof(struct archive_row) != size - header.index_offset)
        return is_damaged(archive, "it does not have the size that its header gives", error);
    archive->count = header.count;
    archive->index_offset = header.index_offset;
    archive->index_checksum = header.index_checksum;
    return true;
}

void archive_close(struct archive *archive)
{
    if (archive->fd >= 0)
        close(archive->fd);
    archive->fd = -1;
}

static bool read_row(const struct archive *archive, uint64_t number, struct archive_row *row,
                     struct error *error)
{
    return read_at(archive, row, sizeof *row, archive->index_offset + number * sizeof *row, error);
}

/* The index's checksum is chained, so that no more than a row need be in memory. */
static void chain(struct checksum *checksum, const struct archive_row *row)
{
    struct {
        struct checksum before;
        struct archive_row row;
    } link = {*checksum, *row};
    *checksum = checksum_of((struct bytes){(const char *)&link, sizeof link});
}

bool archive_check_index(const struct archive *archive, struct error *error)
{
    struct checksum checksum = {0};
    for (uint64_t i = 0; i < archive->count; i++) {
        struct archive_row row;
        if (!read_row(archive, i, &row, error))
            return false;
        chain(&checksum, &row);
    }
    return checksum_equal(checksum, archive->index_checksum) ||
           is_damaged(archive, "its index has the wrong checksum", error);
}

bool archive_read(const struct archive *archive, uint64_t number, struct buffer *result,
                  struct error *error)
{
    struct archive_row row;
    if (!read_row(archive, number, &row, error))
        return false;
    if (row.size < sizeof row.name || row.size > LIMIT_REQUEST_BYTES ||
        row.offset > archive->index_offset)
        return is_damaged(archive, "its index is wrong", error);
    result->size = 0;
    if (!buffer_reserve(result, row.size))
        return error_no_memory(error);
    if (!read_at(archive, result->data, result->size = row.size, row.offset, error))
        return false;
    return (checksum_equal(checksum_of(buffer_bytes(result)), row.checksum) &&
            memcmp(result->data, row.name, sizeof row.name) == 0) ||
           is_damaged(archive, "a result has the wrong checksum", error);
}

static bool find(const struct archive *archive, const char *name, struct buffer *results,
                 struct error *error)
{
    struct archive_row row;
    uint64_t first = 0;
    for (uint64_t end = archive->count; first < end;) {
        uint64_t middle = first + (end - first) / 2;
        if (!read_row(archive, middle, &row, error))
            return false;
        if (memcmp(row.name, name, sizeof row.name) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    struct buffer result = {0};
    bool is_sound = true;
    for (uint64_t i = first; is_sound && i < archive->count && i < first + MOST_OF_A_NAME; i++) {
        is_sound = read_row(archive, i, &row, error);
        if (!is_sound || memcmp(row.name, name, sizeof row.name) != 0 ||
            results->size + row.size > LIMIT_REQUEST_BYTES - KIB)
            break;
        if ((is_sound = archive_read(archive, i, &result, error)))
            buffer_add_sized(results, buffer_bytes(&result));
    }
    buffer_free(&result);
    return is_sound;
}

bool archive_find(const char *path, struct bytes name, struct buffer *results, struct error *error)
{
    struct archive archive;
    bool is_sound =
        archive_open(&archive, path, error) && find(&archive, name.data, results, error);
    archive_close(&archive);
    return is_sound;
}

/* Writing. */

static int by_name_and_checksum(const void *a, const void *b)
{
    return memcmp(a, b, offsetof(struct archive_row, offset));
}

static bool write_at(int fd, struct bytes bytes, uint64_t offset)
{
    return lseek(fd, (off_t)offset, SEEK_SET) >= 0 && bytes_write(fd, bytes);
}

bool archive_add(struct archive_writer *writer, struct bytes result)
{
    struct archive_row *row = malloc(sizeof *row), **found = NULL;
    if (row && result.size >= sizeof row->name) {
        *row = (struct archive_row){"", checksum_of(result), sizeof(struct header) + writer->bytes,
                                    result.size};
        memcpy(row->name, result.data, sizeof row->name);
        found = tsearch(row, &writer->rows, by_name_and_checksum);
    } else if (row) {
        errno = EBADMSG;
    }
    if (!found || *found != row) {
        free(row);
        return found;
    }
    writer->count++;
    writer->bytes += result.size;
    return write_at(writer->fd, result, row->offset);
}

bool archive_finish(struct archive_writer *writer)
{
    struct buffer index = {0};
    while (writer->rows) {
        struct archive_row *row = *(struct archive_row **)writer->rows;
        buffer_add(&index, row, sizeof *row);
        tdelete(row, &writer->rows, by_name_and_checksum);
        free(row);
    }
    struct archive_row *rows = (struct archive_row *)(void *)index.data;
    struct header header = {MAGIC, FORMAT_VERSION, index.size / sizeof *rows,
                            .index_offset = sizeof header + writer->bytes};
    if (rows)
        qsort(rows, header.count, sizeof *rows, by_name_and_checksum);
    for (size_t i = 0; rows && i < header.count; i++)
        chain(&header.index_checksum, &rows[i]);
    bool is_written = !index.failed &&
                      write_at(writer->fd, buffer_bytes(&index), header.index_offset) &&
                      write_at(writer->fd, (struct bytes){(const char *)&header, sizeof header}, 0);
    buffer_free(&index);
    return is_written;
}

void archive_writer_free(struct archive_writer *writer)
{
    tdestroy(writer->rows, free);
}

/* The spool. */

static bool write_new(const char *mark, const char *path, struct bytes result)
{
    char draft[PATH_MAX];
    snprintf(draft, sizeof draft, "%s.draft-XXXXXX", mark);
    int fd = mkostemp(draft, O_CLOEXEC);
    bool is_written = fd >= 0 && bytes_write(fd, result);
    return fd >= 0 && close(fd) == 0 && is_written && rename(draft, path) == 0;
}

void spool_add(const char *mark, struct bytes result)
{
    char path[PATH_MAX];
    struct checksum checksum = checksum_of(result);
    snprintf(path, sizeof path, "%s" SPOOLED_RESULT "%016" PRIx64 "%016" PRIx64, mark,
             checksum.high, checksum.low);
    if (access(path, F_OK) != 0 && !write_new(mark, path, result))
        spool_spoil(mark);
}

void spool_spoil(const char *mark)
{
    int fd = open(mark, O_WRONLY | O_TRUNC | O_CLOEXEC);
    if (fd >= 0)
        close(fd);
}
