/* The program's way to the daemon, which starts a private one when there is no other. */
#pragma once

#include "client/cli/launch.h"
#include "client/cli/print.h"
#include "proto/message.h"

struct session {
    cupj_client *client;
    const char *named; /* the socket that the user named, or NULL */
    bool may_launch;
    int timeout_ms; /* for a call that is not a build */
};

/* A result, and its JSON for the fields that the library has no call for. */
struct reply {
    cupj_result *result;
    cJSON *json;
};

/* `socket` may be NULL. */
struct session session_open(const char *socket);
void session_close(struct session *session);
/* Starts a daemon on the named socket, or else the private one. Complains on failure. */
bool session_launch(struct session *session);
/* Makes sure of a daemon, within `timeout_ms` in all. Complains only of LAUNCH_FAILED. */
enum launch_state session_reach(struct session *session, int timeout_ms);
/* Turns to the private daemon, whatever else answers, and starts it if need be. Complains on
 * failure. */
bool session_go_private(struct session *session);
/* The socket that last answered. The caller frees the path. */
char *session_socket(const struct session *session);

/* Like cupj_call(), with no field if `field` is NULL and with true if `value.data` is. */
struct reply session_call(struct session *session, const char *op, const char *field,
                          struct bytes value);
struct reply session_ask(struct session *session, const char *op);
/* Shows `label` on a terminal if the build takes long, unless it is NULL. */
struct reply session_build(struct session *session, const cupj_request *request, int timeout_ms,
                           const char *label);

cupj_status reply_status(const struct reply *reply);
void reply_free(struct reply *reply);
/* Prints the reply as JSON, or else through `show` if it is a success, and frees it. */
enum exit_status reply_finish(struct reply *reply, bool as_json,
                              void (*show)(const struct reply *));
