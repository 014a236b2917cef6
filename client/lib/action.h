/* An action's insides. The preload's tools use the public calls, and set a few members by hand. */
#pragma once

#include "client/base/tally.h"
#include "client/lib/call.h"
#include "client/lib/request.h"

struct cupj_action {
    enum {
        ACTION_NEW,
        ACTION_FOUND,
        ACTION_MAKING,
        ACTION_ABANDONED, /* the daemon has been told, and its reply is yet to be read */
        ACTION_ENDED
    } state;
    struct error error; /* the first reason for which it is neither served nor stored */
    cupj_client *client;
    char kind[LIMIT_KIND_BYTES + 1];

    struct buffer key;
    struct bytes source;  /* the rest of the key; the caller's until the look-up */
    int lease_ms;         /* or 0 if nobody is to wait */
    struct prober prober; /* tests a stored variant's conditions */
    cupj_test *test;
    void *test_context;

    cupj_request request;
    size_t request_size;      /* of the items that the look-up and a store both send */
    const cupj_request *sent; /* that one, as the call's list */
    cupj_result *result;
    struct call call;
    struct error call_error;
    bool leads; /* the call is paused, and others wait */

    cupj_request outputs;        /* an ITEM_BLOB for each */
    struct buffer paths, stamps; /* of the conditions */
    bool tied;                   /* see the protocol */
    bool is_untallied;           /* the caller counts it */
    int64_t began_ms;
    double began_process_ms, began_children_ms, saved_ms;
    double other_ms; /* of CPU time outside this process and its children */
};

/* What the job's summary counts for it. It points into the action. */
struct use action_use(const cupj_action *action);
