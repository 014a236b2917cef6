/* The daemon's figures, from one table, as JSON or as Prometheus text. */
#pragma once

#include "daemon/server/server.h"
#include "proto/writer.h"

/* Names nothing that is not `uid`'s own. */
void stats_write(struct writer *writer, const struct server *server, uid_t uid, bool prometheus);
