#include "client/cli/session.h"

#include <limits.h>
#include <stdlib.h>

#include "client/base/clock.h"

#define LAUNCH_MS 30000
#define CALL_MS (10 * 60 * 1000) /* a daemon that answers pings may be clearing a large cache */

struct session session_open(const char *socket)
{
    if (!socket)
        socket = getenv("CUPJ_SOCKET");
    if (socket && !socket[0])
        socket = NULL;
    return (struct session){needed(cupj_client_new(socket)), socket, .may_launch = !socket,
                            .timeout_ms = CALL_MS};
}

bool session_launch(struct session *session)
{
    session->may_launch = false;
    enum launch_state state = launch_daemon(session->client, session->named, LAUNCH_MS);
    if (state == LAUNCH_LATE) {
        char private[PATH_MAX];
        cupj_private_socket(private, sizeof private);
        complain("cupjd does not answer; its log is %s.log",
                 session->named ? session->named : private);
    }
    return state == LAUNCH_DONE;
}

enum launch_state session_reach(struct session *session, int timeout_ms)
{
    int64_t deadline = clock_ms() + timeout_ms;
    cupj_result *result;
    cupj_status status = cupj_call(session->client, "ping", NULL, NULL, 0, timeout_ms, &result);
    enum launch_state state = LAUNCH_LATE;
    if (status == CUPJ_NO_DAEMON && session->may_launch) {
        session->may_launch = false;
        state = launch_daemon(session->client, session->named, (int)(deadline - clock_ms()));
    } else if (status != CUPJ_TIMEOUT) {
        state = print_status(result) == EXIT_DONE ? LAUNCH_DONE : LAUNCH_FAILED;
    }
    cupj_result_free(result);
    return state;
}

bool session_go_private(struct session *session)
{
    char path[PATH_MAX];
    cupj_private_socket(path, sizeof path);
    cupj_client_free(session->client);
    *session = (struct session){.client = needed(cupj_client_new(path)), .timeout_ms = CALL_MS};
    return session_launch(session);
}

const char *session_socket(struct session *session)
{
    cupj_client_socket(session->client, session->socket, sizeof session->socket);
    return session->socket;
}

/* Whether a call is worth making again, as it found no daemon and now there is one. If so, its
 * result is freed. */
static bool recovered(struct session *session, cupj_result *result)
{
    if (cupj_result_status(result) != CUPJ_NO_DAEMON || !session->may_launch ||
        !session_launch(session))
        return false;
    cupj_result_free(result);
    return true;
}

cupj_result *session_call(struct session *session, const char *op, const char *field,
                          struct bytes value)
{
    cupj_result *result;
    do
        cupj_call(session->client, op, field, value.data, value.size, session->timeout_ms, &result);
    while (recovered(session, result));
    return result;
}

cupj_result *session_ask(struct session *session, const char *op)
{
    return session_call(session, op, NULL, (struct bytes){0});
}

cupj_result *session_build(struct session *session, const cupj_request *request, int timeout_ms,
                           const char *label)
{
    cupj_result *result;
    do {
        struct progress progress = progress_begin(label);
        cupj_build_many(session->client, &request, 1, timeout_ms, label ? progress_show : NULL,
                        &progress, &result);
        progress_end(&progress);
    } while (recovered(session, result));
    return result;
}

enum exit_status reply_finish(cupj_result *reply, bool as_json, void (*show)(const cupj_result *))
{
    enum exit_status status = print_status(reply);
    if (as_json)
        print_json(reply);
    else if (status == EXIT_DONE && show)
        show(reply);
    cupj_result_free(reply);
    return status;
}
