/* One message: a line of JSON, and the raw blobs that follow it. */
#pragma once

#include <cjson/cJSON.h>

#include "proto/protocol.h"
#include "util/buffer.h"

struct message {
    cJSON *json;       /* an object; owned */
    size_t blob_size;  /* how many raw bytes follow the line */
    const char *blobs; /* those bytes, once the caller has them; not owned */
};

/* Parses a line without its newline. A line from a stranger goes through json_check_line() first.
 */
bool message_parse(struct message *message, struct bytes line, struct error *error);
void message_free(struct message *message);
/* Whether `item` is {"bytes":N}; if so, `blob` is set to those bytes. */
bool message_raw_blob(const struct message *message, const cJSON *item, struct bytes *blob);

/* The member of that very name, or NULL. `object` may be NULL. */
cJSON *json_member(const cJSON *object, const char *key);
/* A member's value; "" or 0 if it is missing or of another type. */
const char *json_text(const cJSON *object, const char *key);
double json_number(const cJSON *object, const char *key);
/* Whether `item` is a whole number from 0 to 2^53, which a double holds exactly. */
bool json_whole(const cJSON *item, uint64_t *number);

/* cJSON's printer would not do: it builds a tree first, and passes bytes that are not UTF-8. Every
 * call takes a `key`, which is NULL inside an array. Commas are put in as needed. Zero is an empty
 * writer. */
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
