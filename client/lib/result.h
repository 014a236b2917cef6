/* A result is a reply. The library's own failures are written as replies too, so that a caller
 * reads both alike. These return NULL if memory runs out. */
#pragma once

#include "client/lib/status.h"
#include "proto/message.h"

/* May take the message's JSON. Copies its blobs and its line. */
cupj_result *result_from_reply(struct message *reply, struct bytes line);
cupj_result *result_from_error(const struct error *error);

/* Fills `error` from a reply that is a failure, and returns false. */
bool reply_error(const cJSON *reply, struct error *error);
/* NULL for the NULL result. */
const cJSON *result_reply(const cupj_result *result);
/* An action's outputs are its result's images. NULL past the last. */
const char *result_output_name(const cupj_result *result, size_t image);
