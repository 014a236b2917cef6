/* One call of the library: sends its requests, answers the daemon's asks and collects the replies,
 * over as many connections as that takes. */
#pragma once

#include "client/lib/answer.h"
#include "client/lib/client.h"

struct call {
    cupj_client *client;
    const cupj_request *const *requests;
    cupj_result **results;
    size_t count, done;
    const char *cwd;
    int64_t deadline;
    int patience_ms;
    const struct prober *prober; /* for an action; NULL for the client's files */
    cupj_progress *progress;
    void *context;
    int64_t reported_at;
    struct error *error; /* why the requests that are still unanswered fail */

    /* The rest begins anew with each connection. */
    struct attempt {
        struct connection *connection;
        uint64_t first_id;
        size_t next; /* the requests before this one are sent or answered */
        size_t flying, flying_bytes;
        bool stopping;    /* the daemon has turned a request away, and will hang up */
        uint64_t run_ask; /* the number of an ask to run the action, until call_resume(); or 0 */
    } attempt;
};

/* A negative `timeout_ms` is none. `results` must be NULL at first. */
struct call call_new(cupj_client *client, const cupj_request *const *requests,
                     cupj_result **results, size_t count, int timeout_ms, struct error *error);
/* True if the daemon has asked the caller to run the action. The call then keeps its connection,
 * and call_resume() or call_hang_up() must follow. Otherwise each request has its result. */
bool call_run(struct call *call);
/* Takes `message`, and sends what can go without waiting. */
bool call_send(struct call *call, struct buffer message);
/* Waits for the reply on the same connection. */
void call_resume(struct call *call, int timeout_ms);
void call_hang_up(struct call *call);
