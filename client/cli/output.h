/* Where images go. The path "-" is standard output. */
#pragma once

#include "proto/buffer.h"

/* The input's base name with the extension of the kind to emit. The caller frees the path. */
char *output_default_path(const char *input, const char *kind);
/* Puts ".ARCH" before the extension. The caller frees the path. */
char *output_path_for_arch(const char *path, const char *arch);
/* Whether it is written in place, like a FIFO or /dev/null, and not replaced. */
bool output_is_stream(const char *path);
bool output_overwrites(const char *path, const char *input);
/* A file appears whole or not at all. Complains on failure. */
bool output_write(const char *path, struct bytes image);
