/* TLS for the fleet's store, where hiredis has it. */
#pragma once

#include <hiredis/hiredis.h>

#include "daemon/cache/settings.h"

struct tls;

struct tls *tls_new(const struct fleet_settings *settings, struct error *error);
void tls_free(struct tls *tls);
/* On failure the connection has the error. */
bool tls_start(struct tls *tls, redisContext *connection);
