/* The program's way to the daemon, which starts a private one when there is no other. */
#pragma once

#include "client/cli/launch.h"
#include "client/cli/print.h"
#include "client/lib/result.h"

struct session {
    cupj_client *client;
    const char *named; /* the socket that the user named, or NULL */
    bool may_launch;
    int timeout_ms;        /* for a call that is not a build */
    char socket[PATH_MAX]; /* for session_socket() */
};

/* `socket` may be NULL. The caller frees the client. */
struct session session_open(const char *socket);
/* Starts a daemon on the named socket, or else the private one. Complains on failure. */
bool session_launch(struct session *session);
/* Makes sure of a daemon, within `timeout_ms` in all. Complains only of LAUNCH_FAILED. */
enum launch_state session_reach(struct session *session, int timeout_ms);
/* Turns to the private daemon, whatever else answers, and starts it if need be. Complains on
 * failure. */
bool session_go_private(struct session *session);
/* The socket that last answered. The path lasts until the next call of this. */
const char *session_socket(struct session *session);

/* Like cupj_call(), with no field if `field` is NULL and with true if `value.data` is. */
cupj_result *session_call(struct session *session, const char *op, const char *field,
                          struct bytes value);
cupj_result *session_ask(struct session *session, const char *op);
/* Shows `label` on a terminal if the build takes long, unless it is NULL. */
cupj_result *session_build(struct session *session, const cupj_request *request, int timeout_ms,
                           const char *label);

/* Prints the reply as JSON, or else through `show` if it is a success, and frees it. */
enum exit_status reply_finish(cupj_result *reply, bool as_json, void (*show)(const cupj_result *));
