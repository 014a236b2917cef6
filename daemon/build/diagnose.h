/* Turns a vendor's log into a message that names the cause, and a hint that names the way out. */
#pragma once

#include "daemon/job/outcome.h"
#include "proto/protocol.h"

void diagnose(const struct job *job, const struct outcome *outcome, struct error *error);
