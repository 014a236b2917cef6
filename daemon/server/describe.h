/* What the daemon says of itself and of its node. */
#pragma once

#include "daemon/step/service.h"
#include "proto/writer.h"

void describe_service(struct writer *writer, struct service *service, size_t connection_limit);
void describe_devices(struct writer *writer, const struct service *service);
/* What a toolkit's start-up test has turned off. */
void describe_features(struct writer *writer, const struct report *report);
