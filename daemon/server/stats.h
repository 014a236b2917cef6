/* The daemon's figures, from one table, as JSON or as Prometheus text. */
#pragma once

#include "daemon/server/counters.h"
#include "daemon/server/users.h"
#include "proto/writer.h"

/* Names only what is the caller's own, except that the daemon's owner sees all users' NVRTCs. */
void stats_write(struct writer *writer, const struct service *service,
                 const struct counters *counters, const struct users *users,
                 const struct caller *caller, bool prometheus);
