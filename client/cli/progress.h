/* A line on a terminal that shows that a long wait is not a hang. */
#pragma once

#include "util/buffer.h"

struct progress {
    const char *label;
    int64_t began_at;
    bool shown;
};

struct progress progress_begin(const char *label);
/* A cupj_progress, whose context is a struct progress. It never cancels. */
int progress_show(void *context, size_t done, size_t count);
/* The same as a bar, for many builds. */
void progress_show_bar(struct progress *progress, size_t done, size_t count);
/* Wipes the line. */
void progress_end(struct progress *progress);
