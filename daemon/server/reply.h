/* Writes replies. These only read their arguments, and may run off the loop. */
#pragma once

#include "daemon/build/build.h"
#include "daemon/step/service.h"
#include "proto/message.h"

/* The opening of a reply, with `error` in it unless that is NULL or CODE_OK. */
struct writer reply_begin(const char *id, const struct error *error);
struct buffer reply_failure(const char *id, const struct error *error);
/* Likewise, and tells the client to send the request to the next daemon. */
struct buffer reply_stopping(const char *id, const struct error *error);
struct buffer reply_build(const struct build *build);
/* About how many bytes reply_build() will go through. */
size_t reply_build_size(const struct build *build);
struct buffer reply_program(const struct step *step, bool raw);
struct buffer reply_inspect(const char *id, const struct input *image, struct arena *arena);

/* What the daemon says of itself and of its node. */

void describe_service(struct writer *writer, struct service *service, size_t connection_limit);
void describe_devices(struct writer *writer, const struct service *service);
/* What a toolkit's start-up test has turned off. */
void describe_features(struct writer *writer, const struct report *report);
