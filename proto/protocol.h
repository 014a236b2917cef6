/* The protocol's numbers and words. docs/protocol.md describes the messages. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "util/buffer.h"

#define PROTOCOL_VERSION 1
/* Counts the releases that added to it, so that a client can tell what a daemon will understand. */
#define PROTOCOL_REVISION 5
#define SYSTEM_SOCKET_FOLDER "/run/cupj"
#define SYSTEM_SOCKET SYSTEM_SOCKET_FOLDER "/cupj.sock"

/* X(constant, name in errors and in the reply to ping, value) */
#define LIMITS(X)                                                                                  \
    X(LIMIT_LINE_BYTES, "line_bytes", 16 * MIB)                                                    \
    X(LIMIT_REQUEST_BYTES, "request_bytes", 512 * MIB)                                             \
    X(LIMIT_NESTING, "nesting", 16)                                                                \
    X(LIMIT_JSON_VALUES, "json_values", 65536)                                                     \
    X(LIMIT_INPUTS, "inputs", 1024)                                                                \
    X(LIMIT_HEADERS, "headers", 8192)                                                              \
    X(LIMIT_ARCHS, "archs", 32)                                                                    \
    X(LIMIT_FILE_BYTES, "file_bytes", 64 * MIB)                                                    \
    X(LIMIT_SERVED_BYTES, "served_bytes", 256 * MIB)                                               \
    X(LIMIT_SERVED_PATHS, "served_paths", 65536)                                                   \
    X(LIMIT_RESULT_BYTES, "result_bytes", 512 * MIB)                                               \
    X(LIMIT_CONNECTIONS, "connections", 4096)                                                      \
    X(LIMIT_BUFFERED_BYTES, "buffered_bytes", 1 * GIB)                                             \
    X(LIMIT_QUEUE, "queue", 4096)                                                                  \
    X(LIMIT_PROGRAM_RUNS, "program_runs", 4096)                                                    \
    X(LIMIT_OUTPUTS, "outputs", 1024)                                                              \
    X(LIMIT_KIND_BYTES, "kind_bytes", 31)                                                          \
    X(LIMIT_TEXT_BYTES, "text_bytes", 4 * KIB)                                                     \
    X(LIMIT_USER_TOOLKITS, "user_toolkits", 16)                                                    \
    X(LIMIT_USER_TOOLKIT_BYTES, "user_toolkit_bytes", 384 * MIB)

#define X(constant, name, value) constant = (value),
enum {
    LIMITS(X)
};
#undef X

#define X(constant, name, value) static const char constant##_NAME[] = name;
LIMITS(X)
#undef X

/* The words for an enum's values, in its order, ended by NULL. */
typedef const char *const word_list[];

/* The index of `word`, or -1. */
int word_find(word_list words, const char *word);

enum code {
    CODE_OK,
    CODE_BAD_REQUEST,
    CODE_TOO_LARGE,
    CODE_COMPILE_FAILED,
    CODE_LINK_FAILED,
    CODE_TIMEOUT,
    CODE_WORKER_DIED,
    CODE_BUSY,
    CODE_UNAVAILABLE,
    CODE_DENIED,
    CODE_COUNT
};
extern word_list code_words;

/* Where a result came from, cheapest first. A request reports the dearest of its steps. */
enum tier {
    TIER_MEMORY,
    TIER_DISK,
    TIER_SEED, /* a file of the client's */
    TIER_REMOTE,
    TIER_JOINED,
    TIER_MISS,
    TIER_COUNT
};
extern word_list tier_words;

/* Who owns a client's results. The numbers are stored. */
enum tenant_kind {
    TENANT_USER,
    TENANT_SECRET,
    TENANT_CONTAINER,
    TENANT_CONNECTION
};
extern word_list tenant_words;

#define SHORTEST_SECRET 16

/* A Redis Cluster divides its keys into so many slots. */
#define STORE_SLOTS 16384

enum input_type {
    INPUT_CUDA,
    INPUT_PTX,
    INPUT_CUBIN,
    INPUT_LTOIR,
    INPUT_FATBIN,
    INPUT_OBJECT,
    INPUT_LIBRARY,
    INPUT_TYPE_COUNT
};
extern word_list input_type_words;

enum emit {
    EMIT_CUBIN,
    EMIT_PTX,
    EMIT_LTOIR,
    EMIT_RELOCATABLE,
    EMIT_FATBIN
};
extern word_list emit_words;

/* What a client says of an action that it was asked to run. */
enum progress_state {
    PROGRESS_RUNNING,
    PROGRESS_DONE,
    PROGRESS_NOT_KEPT
};
extern word_list progress_words;

/* The preload's kinds of action. They have figures even before their first request. */
extern word_list listed_kinds;
/* A kind's name goes into logs and metrics as it is. */
bool kind_name_is_valid(const char *name);
#define KIND_NAME_RULE "1 to 31 letters, digits, '_', '-' or '.', and not \"state\""

/* In a path that a client sends, this and a letter stand for a random name. */
#define NAME_PLACEHOLDER '\x01'

enum stamp_kind {
    STAMP_ABSENT, /* nothing there, or a folder */
    STAMP_FILE,
    STAMP_UNREADABLE,
    STAMP_TOO_LARGE,
    STAMP_KIND_COUNT
};

/* How far an equal stamp stands for equal content. */
enum stamp_trust {
    TRUST_NONE,       /* another change could leave the same times */
    TRUST_CONNECTION, /* the file may be in a container image, and another image may repeat them */
    TRUST_TENANT
};

/* What a client says about one path. An answer carries these as they lie, 48 bytes each. */
struct stamp {
    uint32_t kind;
    uint32_t trust;
    uint64_t device;
    uint64_t inode;
    uint64_t size;
    int64_t mtime_ns;
    int64_t ctime_ns;
};

_Static_assert(sizeof(struct stamp) == 48, "the wire format has no padding");

/* The one error convention: a function that can fail returns false or NULL and fills an error. */
struct error {
    enum code code;
    char message[768]; /* the cause */
    char hint[384];    /* the way out, or "" */
};

/* These return false, so that a caller can say `return error_set(...)`. */
bool error_set(struct error *error, enum code code, const char *format, ...) PRINTF_LIKE(3, 4);
bool error_hint(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
/* `what` went past one of LIMITS. The message names the limit and its value. */
#define error_limit(error, code, what, limit)                                                      \
    error_set(error, code, "%s: over the limit %s (%zu)", what, limit##_NAME, (size_t)(limit))
