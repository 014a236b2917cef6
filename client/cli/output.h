/* Where a build's files go. The path "-" is standard output. */
#pragma once

#include "util/buffer.h"

struct output {
    char *path;
    struct bytes content;
};

/* The input's base name with the extension of the kind to emit. The caller frees the path. */
char *output_default_path(const char *input, const char *kind);
/* Puts ".ARCH" before the extension. The caller frees the path. */
char *output_path_for_arch(const char *path, const char *arch);
/* Replaces the extension, or adds one. The caller frees the path. */
char *output_path_with_extension(const char *path, const char *extension);
/* Whether it is written in place, like a FIFO or /dev/null, and not replaced. */
bool output_is_stream(const char *path);
bool output_overwrites(const char *path, const char *input);
/* Whether two paths name one output, which need not be there yet. */
bool output_is_same(const char *path, const char *other);
/* A file appears whole or not at all, and none is replaced until all have been written. Complains
 * on failure. */
bool output_write(const struct output *outputs, size_t count);
