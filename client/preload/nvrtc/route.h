/* Which daemon serves one NVRTC: the one at hand, or else the user's private one. */
#pragma once

#include "client/lib/cupj.h"
#include "client/preload/nvrtc/library.h"

/* libcupj, loaded at the first program and out of the process's sight. Linked to a preloaded
 * library, it would load into every child process, and its cJSON would take the place of the
 * program's own. */

/* clang-format off */
#define LIBCUPJ_FUNCTIONS(X)                                                                       \
    X(client_new) X(client_free) X(client_set_patience) X(client_set_backoff) X(client_socket)     \
    X(provide_nvrtc_files) X(build_many) X(result_cpu_ms) X(result_is_reply) X(result_no_pch)      \
    X(request_new) X(request_free) X(add_input) X(add_header) X(add_name) X(add_option) X(set)     \
    X(result_free) X(result_message) X(result_cache) X(result_nvrtc_status) X(result_raw_log)      \
    X(result_lowered_name) X(result_output)
/* clang-format on */

struct libcupj {
    cupj_client *client;                       /* of the daemon at hand */
#define X(name) __typeof__(cupj_##name) *name; // NOLINT(bugprone-macro-parentheses)
    LIBCUPJ_FUNCTIONS(X)
#undef X
};

/* NULL if it cannot be loaded. */
const struct libcupj *libcupj(void);

/* Builds `request` where the library is served. If NVRTC did not run to an end there, `why` says
 * why, and the result may be NULL. */
cupj_result *route_build(struct library *library, const cupj_request *request,
                         cupj_progress *progress, void *context, char why[WHY_SIZE]);
