/* A request is a log of the calls that made it. It holds no pointer, so it can be copied, or
 * written to a file and read back, as it lies. */
#pragma once

#include "client/lib/status.h"

/* Each with what its key and its value hold. */
enum item_tag {
    ITEM_INPUT,  /* name or "", data */
    ITEM_TYPE,   /* -, the type of the input before it */
    ITEM_OPTION, /* -, option */
    ITEM_HEADER, /* name, text */
    ITEM_NAME,   /* -, expression */
    ITEM_ARCH,   /* -, one architecture */
    ITEM_FIELD,  /* one of field_words, text */
    ITEM_JIT,    /* option, text that fits its type */
    ITEM_OP,     /* -, an op other than build; always the first item */
    ITEM_BLOB,   /* a field of that op, bytes */
    ITEM_TRUE,   /* a field of that op, - */
    ITEM_NUMBER, /* a field of that op, its digits */
    ITEM_TAG_COUNT
};

/* A NUL follows both the key and the value. */
struct item {
    enum item_tag tag;
    const char *key;
    struct bytes value;
};

enum field {
    FIELD_EMIT,
    FIELD_LINKER,
    FIELD_TOOLKIT,
    FIELD_DEVICE,
    FIELD_CWD,
    FIELD_TMP,
    FIELD_UTC_OFFSET,
    FIELD_NATIVE, /* this and the next are not sent */
    FIELD_NVRTC,
    FIELD_VERIFY, /* the booleans begin here */
    FIELD_EXACT,
    FIELD_FILES,
    FIELD_EMPTY_OUTPUTS,
    FIELD_DEPENDENCIES,
    FIELD_COUNT
};
extern word_list field_words;

struct cupj_request {
    struct buffer items;
    struct error error; /* of the first call that failed */
};

void request_add(cupj_request *request, enum item_tag tag, const char *key, struct bytes value);
/* Adds an ITEM_BLOB, which is read from `fd` into its place. Fails as buffer_read() does. */
bool request_add_contents(cupj_request *request, const char *key, int fd, size_t limit);
/* False if a call that made the request failed. */
bool request_check(const cupj_request *request, struct error *error);
struct reader request_items(const cupj_request *request);
/* Takes the next item. False at the end. */
bool item_next(struct reader *items, struct item *item);

/* The last value set, or NULL. */
const char *request_field(const cupj_request *request, enum field field);
/* The op, or NULL for a build. */
const char *request_op(const cupj_request *request);
bool request_offers_files(const cupj_request *request);

/* These read the text of a field or a JIT option. The first takes NULL. */
bool is_true(const char *text);
bool parse_number(const char *text, uint64_t *value);
/* Takes what stands before the next comma, without blanks around it. False at the end. */
bool list_next(const char **list, struct bytes *element);
