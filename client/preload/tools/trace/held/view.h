/* What a held program sees of its input and its files, through the tracer's hooks. In any other
 * process these do nothing. */
#pragma once

#include <stdio.h>

enum access {
    ACCESS_STATUS,
    ACCESS_READ,
    ACCESS_WRITE
};

/* The path to use in place of a made-up one. It lasts until this thread's next call. */
const char *view_path(const char *path, enum access access);
/* NULL unless `path` is a front end's input. */
FILE *view_stream(const char *path);
/* Comes before a read(). */
void view_reading(void *room, size_t size);
/* NULL if the true one applies. */
const char *view_cwd(void);
