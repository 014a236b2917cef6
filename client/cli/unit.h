/* What systemd says of cupjd's units. */
#pragma once

#include <stdbool.h>

enum unit_scope {
    UNIT_SYSTEM,
    UNIT_USER
};

enum unit_state {
    UNIT_UNKNOWN, /* there is no systemd to ask */
    UNIT_ABSENT,
    UNIT_STOPPED,
    UNIT_LISTENING,
    UNIT_FAILED
};

struct unit {
    enum unit_state state;
    char cause[1024]; /* of a failure */
};

/* The socket and the service, taken as one. */
struct unit unit_ask(enum unit_scope scope);
