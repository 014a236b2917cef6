/* Writes replies. These only read their arguments, and may run off the loop. */
#pragma once

#include "daemon/build/build.h"
#include "proto/writer.h"

/* The opening of a reply, with `error` in it unless that is NULL or CODE_OK. */
struct writer reply_begin(const char *id, const struct error *error);
struct buffer reply_build(const struct build *build);
/* About how many bytes reply_build() will go through. */
size_t reply_build_size(const struct build *build);
struct buffer reply_program(const struct step *step, bool raw);
struct buffer reply_inspect(const char *id, const struct input *image, struct arena *arena);
/* Writes major * 100 + minor as "major.minor", after `prefix`. */
void reply_version(struct writer *writer, const char *key, const char *prefix, unsigned version);
