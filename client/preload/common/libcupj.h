/* libcupj, loaded when it is first needed and out of the process's sight. Linked to a preloaded
 * library, it would load into every child process, and its cJSON would take the place of the
 * program's own. */
#pragma once

#include "client/lib/cupj.h"

/* clang-format off */
#define LIBCUPJ_FUNCTIONS(X)                                                                       \
    X(client_new) X(client_free) X(client_set_patience) X(client_set_backoff) X(client_socket)     \
    X(provide_nvrtc_files) X(build_many) X(result_cpu_ms) X(result_is_reply) X(result_no_pch)      \
    X(request_new) X(request_free) X(add_input) X(add_header) X(add_name) X(add_option) X(set)     \
    X(result_free) X(result_message) X(result_cache) X(result_nvrtc_status) X(result_raw_log)      \
    X(result_lowered_name) X(result_output)                                                        \
    X(action_new) X(action_free) X(action_add_key) X(action_set_lease) X(action_lookup)            \
    X(action_output) X(action_reject) X(action_add_output) X(action_store) X(action_abandon)       \
    X(action_renew) X(action_cache) X(action_message)
/* clang-format on */

struct libcupj {
    cupj_client *client;                       /* of the daemon at hand */
#define X(name) __typeof__(cupj_##name) *name; // NOLINT(bugprone-macro-parentheses)
    LIBCUPJ_FUNCTIONS(X)
#undef X
};

/* NULL if it cannot be loaded. */
const struct libcupj *libcupj(void);
/* A client of the daemon on `socket`, or with NULL of the one at hand. NULL if out of memory. */
cupj_client *libcupj_client(const struct libcupj *cupj, const char *socket);
