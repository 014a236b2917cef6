/* The one error convention: a function that can fail returns false or NULL and fills an error. */
#pragma once

#include "proto/protocol.h"
#include "util/buffer.h"

struct error {
    enum code code;
    char message[768]; /* the cause */
    char hint[384];    /* the way out, or "" */
};

/* These return false, so that a caller can say `return error_set(...)`. */
bool error_set(struct error *error, enum code code, const char *format, ...) PRINTF_LIKE(3, 4);
bool error_hint(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
/* `what` went past one of LIMITS. The message names the limit and its value. */
#define error_limit(error, code, what, limit) error_limit_named(error, code, what, #limit)
bool error_limit_named(struct error *error, enum code code, const char *what, const char *constant);
