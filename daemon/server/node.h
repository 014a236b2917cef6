/* What the daemon says of itself and of its node. */
#pragma once

#include "daemon/step/service.h"
#include "proto/writer.h"

void node_write_service(struct writer *writer, struct service *service, size_t connection_limit);
void node_write_devices(struct writer *writer, const struct service *service);
bool node_shares_pid_namespace(pid_t pid);
