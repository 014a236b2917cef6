/* Reads one message: a line of JSON, and the raw blobs that follow it. */
#pragma once

#include <cjson/cJSON.h>

#include "proto/error.h"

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
