/* The --remote flags, read and checked. */
#pragma once

#include "daemon/base/config.h"
#include "proto/error.h"

struct fleet_settings {
    const char *user; /* or "" */
    const char *host;
    int port;
    const char *database; /* its number, or NULL for database 0 */
    bool tls;
    const char *ca; /* or NULL */
    struct bytes secret, password;
};

bool fleet_settings_read(struct fleet_settings *settings, const struct config *config,
                         struct error *error);
