/* A dependency file, in the part of make's syntax that ninja and CMake read too. */
#pragma once

#include "util/buffer.h"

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
