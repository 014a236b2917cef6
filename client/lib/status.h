/* A cupj_status is one of the protocol's codes or one of these, so a struct error carries both. */
#pragma once

#include "client/lib/cupj.h"
#include "proto/protocol.h"

#define CODE_NO_DAEMON ((enum code)CUPJ_NO_DAEMON)
#define CODE_NO_MEMORY ((enum code)CUPJ_NO_MEMORY)
#define CODE_CANCELLED ((enum code)CUPJ_CANCELLED)

_Static_assert(CUPJ_DENIED == CODE_COUNT - 1, "cupj_status begins with the protocol's codes");

static inline bool error_no_memory(struct error *error)
{
    return error_set(error, CODE_NO_MEMORY, "out of memory");
}

static inline bool error_nonsense(struct error *error, const char *what)
{
    error_set(error, CODE_UNAVAILABLE, "the daemon sent %s", what);
    return error_hint(error, "check that the socket is cupjd's");
}
