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
/* A file appears whole or not at all, and none is replaced until all have been written. Complains
 * on failure. */
bool output_write(const struct output *outputs, size_t count);

/* A dependency file, in the part of make's syntax that ninja and CMake read too. */

/* Zero is empty. It points to paths that others own. */
struct path_list {
    const char **items;
    size_t count;
};

/* Passes over a path that the list has already. */
void path_list_add(struct path_list *list, const char *path);
void path_list_free(struct path_list *list);

/* Complains if a dependency file at `path` would take the place of one of `files`. */
bool depfile_spares(const char *path, const struct path_list *files);
/* Adds a rule by which `targets` depend on `files`. Complains of a path that no rule can name. */
bool depfile_format(const struct path_list *targets, const struct path_list *files,
                    struct buffer *text);
