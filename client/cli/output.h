/* Where a build's files go. The path "-" is standard output. */
#pragma once

#include "util/buffer.h"

struct output {
    char *path;
    struct bytes content;
};

/* The path of `name` in the folder that holds `path`. The caller frees it. */
char *output_path_beside(const char *path, const char *name);
/* The input's base name with the extension of the kind to emit. The caller frees the path. */
char *output_default_path(const char *input, const char *kind);
/* Puts ".ARCH" before the extension. The caller frees the path. */
char *output_path_for_arch(const char *path, const char *arch);
/* Replaces the extension, or adds one. The caller frees the path. */
char *output_path_with_extension(const char *path, const char *extension);
/* Where the links in `path` lead, which need not be there yet. The caller frees it. */
char *output_target(const char *path);
/* Whether it is written in place, like a FIFO or /dev/null, and not replaced. */
bool output_is_stream(const char *path);
bool output_overwrites(const char *path, const char *input);
/* A file appears whole or not at all, and none is replaced until all have been written. Complains
 * on failure. */
bool output_write(const struct output *outputs, size_t count);

/* A new file that waits beside the one that it is to replace. Zero is none. */
struct draft {
    char *path, *target;
    bool exists;
};

/* Its descriptor, which is the caller's; or -1, with errno set. */
int draft_open(struct draft *draft, const char *path);
/* Gives it its target's owner, group, mode and ACL. A group that it cannot be given is replaced by
 * one that may do no more than everybody. */
void draft_keep_permissions(const struct draft *draft, int fd);
/* Complains on failure. */
bool draft_publish(struct draft *draft);
/* Removes it, unless it was published. */
void draft_free(struct draft *draft);

/* A dependency file, in the part of make's syntax that ninja and CMake read too. */

/* Zero is empty. Its owner frees `items`, which points to paths that others own. */
struct path_list {
    const char **items;
    size_t count;
};

/* Passes over a path that the list has already. */
void path_list_add(struct path_list *list, const char *path);

/* Adds a rule by which `targets` depend on `files`, for the file at `path`. Complains of a path
 * that no rule can name, or whose place that file would take. */
bool depfile_format(const char *path, const struct path_list *targets,
                    const struct path_list *files, struct buffer *text);
