/* An archive: the file of results that `export` writes, and that `import` and a seed read.
 *
 * It has a header, the results one after another, and an index that is sorted by their names. So a
 * seed is searched where it lies. A result is the daemon's own bytes, which start with its name.
 * Numbers are little-endian. */
#pragma once

#include "client/lib/status.h"
#include "util/checksum.h"

#define SEED_VARIABLE "CUPJ_SEED"
#define SPOOL_VARIABLE "CUPJ_SPOOL"
#define RESULT_NAME_BYTES 32

struct archive_row {
    char name[RESULT_NAME_BYTES];
    struct checksum checksum;
    uint64_t offset, size;
};

/* Reading. These fail with CODE_BAD_REQUEST, and name the file. */

struct archive {
    const char *path;
    int fd;
    uint64_t count, index_offset;
    struct checksum index_checksum;
};

/* Checks the header. Either way, archive_close() must follow. */
bool archive_open(struct archive *archive, const char *path, struct error *error);
void archive_close(struct archive *archive);
bool archive_check_index(const struct archive *archive, struct error *error);
/* Replaces what `result` holds, and checks it. */
bool archive_read(const struct archive *archive, uint64_t number, struct buffer *result,
                  struct error *error);
/* Appends each result of that name, as by buffer_add_sized(). */
bool archive_find(const char *path, struct bytes name, struct buffer *results, struct error *error);

/* Writing. These fail with errno set. */

struct archive_writer {
    int fd; /* of an empty file; the caller's */
    uint64_t count, bytes;
    void *rows; /* a tree of <search.h> */
};

/* Passes over a result that it has already. */
bool archive_add(struct archive_writer *writer, struct bytes result);
/* Completes the file. */
bool archive_finish(struct archive_writer *writer);
void archive_writer_free(struct archive_writer *writer);

/* A spool is a folder, in which each process of a job leaves the results that it has used, one in
 * each file. SPOOL_VARIABLE names its mark, a file there that is not empty. A process that cannot
 * leave a result, or that loses the daemon, empties the mark. That works on a full disk, and for
 * any user who can reach the folder. A result's path is the mark's, this, and its checksum. */
#define SPOOLED_RESULT ".result-"

void spool_add(const char *mark, struct bytes result);
void spool_spoil(const char *mark);
