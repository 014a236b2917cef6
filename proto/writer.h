/* Writes one message: a line of JSON, and the raw blobs that follow it.
 *
 * cJSON's printer would do for neither: it builds a tree first, and passes bytes that are not
 * UTF-8. Every call takes a `key`, which is NULL inside an array. Commas are put in as needed. */
#pragma once

#include "util/buffer.h"

/* Zero is an empty writer. */
struct writer {
    struct buffer line;
    struct buffer blobs; /* a struct bytes for each */
    size_t blob_size;
};

void writer_open(struct writer *writer, const char *key, char bracket);
void writer_close(struct writer *writer, char bracket);
/* A byte that is not UTF-8 is taken for Latin-1. */
void writer_string(struct writer *writer, const char *key, struct bytes text);
void writer_text(struct writer *writer, const char *key, const char *text);
void writer_number(struct writer *writer, const char *key, uint64_t number);
/* Writes `thousandths` / 1000, whatever the locale. */
void writer_fraction(struct writer *writer, const char *key, uint64_t thousandths);
void writer_bool(struct writer *writer, const char *key, bool value);
/* `json` is a value that is JSON already. */
void writer_json(struct writer *writer, const char *key, struct bytes json);
/* The bytes must last until writer_finish(). */
void writer_blob(struct writer *writer, const char *key, struct bytes blob);
/* A string if JSON can hold these very bytes, and otherwise a blob. */
void writer_exact(struct writer *writer, const char *key, struct bytes text);
/* Closes the outermost object and returns the message, which the caller owns. */
struct buffer writer_finish(struct writer *writer);
