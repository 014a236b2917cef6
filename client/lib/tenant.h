/* Tells the daemon whose a connection is. */
#pragma once

#include "client/lib/socket.h"

#define TENANT_VARIABLE "CUPJ_TENANT_FILE"
/* Of the message, and so of its reply. */
#define TENANT_ID "tenant"

/* Appends the file's secret. Fails with CODE_BAD_REQUEST. */
bool tenant_read_secret(const char *path, struct buffer *secret, struct error *error);
/* Sends a new connection's first message, and does not wait for the reply. */
bool tenant_introduce(const struct peer *peer, bool *has_secret, struct error *error);
