/* libcupj, loaded at the first program and out of the process's sight. Linked to a preloaded
 * library, it would load into every child process, and its cJSON would take the place of the
 * program's own. */
#pragma once

#include "client/lib/cupj.h"

/* clang-format off */
#define LIBCUPJ_FUNCTIONS(X)                                                                       \
    X(client_new) X(client_set_patience) X(build_many)                                             \
    X(request_new) X(request_free) X(add_input) X(add_header) X(add_name) X(add_option) X(set)     \
    X(result_free) X(result_message) X(result_cache) X(result_nvrtc_status) X(result_raw_log)      \
    X(result_lowered_name) X(image_count) X(image_type) X(image_data) X(image_size)
/* clang-format on */

struct libcupj {
    cupj_client *client;
#define X(name) __typeof__(cupj_##name) *name; // NOLINT(bugprone-macro-parentheses)
    LIBCUPJ_FUNCTIONS(X)
#undef X
};

/* NULL if it cannot be loaded. */
const struct libcupj *libcupj(void);
