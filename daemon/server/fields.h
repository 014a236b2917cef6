/* Decodes a JSON object through a table of name, type and destination. */
#pragma once

#include "daemon/base/strings.h"
#include "proto/message.h"

struct decoder {
    const struct message *message;
    struct arena *arena;
    struct error *error;
};

struct field;
typedef bool field_type(struct decoder *decoder, const struct field *field, cJSON *item, void *out);

struct field {
    const char *name;
    field_type *type; /* NULL: read elsewhere */
    size_t offset;
    const char *const *words; /* for field_word() */
};

/* `fields` ends with a zeroed row. Refuses a field that is unknown or repeated. A null counts as
 * absent. */
bool fields_decode(struct decoder *decoder, const struct field *fields, cJSON *object,
                   const char *what, void *out);
/* Says that `field` must be `expected`, and returns false. */
bool field_refuse(struct decoder *decoder, const struct field *field, const char *expected);

field_type field_bool;    /* bool */
field_type field_whole;   /* uint64_t */
field_type field_word;    /* an enum: the word's index */
field_type field_blob;    /* struct bytes */
field_type field_text;    /* const char *, from a blob with no NUL in it */
field_type field_strings; /* struct strings, from a list of those */
