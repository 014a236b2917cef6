/* The --remote flags, read and checked, and the TLS that they ask for. */
#pragma once

#include <hiredis/hiredis.h>

#include "daemon/base/config.h"
#include "proto/protocol.h"

struct fleet_settings {
    const struct config *config;
    const char *user; /* or "" */
    const char *host;
    int port;
    const char *database; /* its number, or NULL for database 0 */
    struct bytes secret, password;
    bool tls;
    struct ssl_ctx_st *tls_context;
};

/* They lie in the configuration's arena. NULL for flags that cannot work. */
const struct fleet_settings *fleet_settings_read(const struct config *config, struct error *error);

/* `host` must last as long as the connection. */
bool tls_start(const struct fleet_settings *settings, redisContext *connection, const char *host,
               struct error *error);
/* Before each turn of a connection's. OpenSSL keeps errors by thread, and would take one that
 * another connection has left for this one's. */
void tls_forget_errors(void);
/* Why TLS has failed since then, or NULL. hiredis passes few of these reasons on. */
const char *tls_last_error(void);
