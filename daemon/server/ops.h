/* What each op does. */
#pragma once

#include "daemon/server/exchange.h"

/* Takes the exchange, whose command is decoded. */
void ops_run(struct exchange *exchange);
