/* Answers the daemon's asks: about paths, first with stamps and with contents where it wants them,
 * and for results from the seed.
 */
#pragma once

#include "client/base/files.h"
#include "client/lib/status.h"
#include "proto/message.h"

/* Says what one path leads to. If the stamper has `contents`, it appends a file's content there. It
 * reports a failure of this process's through the stamper's error. */
struct prober {
    struct stamp (*look)(void *context, struct stamper *stamper, const char *path);
    void *context;
};

/* With `prober` NULL, the paths are those of this process's files, and relative ones start at
 * `cwd`, or at the current folder if that is NULL. The caller owns `answer`, which is marked as
 * failed if memory ran out. */
bool answer_make(const struct message *ask, const struct prober *prober, const char *cwd,
                 struct buffer *answer, struct error *error);
/* For an ask for the results of one name. A seed that cannot be read has none. */
bool answer_from_seed(const struct message *ask, struct buffer *answer, struct error *error);
