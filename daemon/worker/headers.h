/* The toolkit's headers and the stand-ins, read once by the fork server and inherited by its
 * workers.
 *
 * The copy cannot change under a compile, costs a worker no round trip, and has one digest that is
 * the same on every node. */
#pragma once

#include "daemon/base/strings.h"
#include "daemon/base/table.h"
#include "daemon/job/frames.h"

/* Paths below this exist only inside a worker. */
#define VIRTUAL_ROOT "/cupj/"

struct header {
    struct node node;
    char *path;
    struct bytes content;
    int64_t mtime_ns;
    uint32_t identity;
};

/* False, with the report's problem set, on failure. */
bool headers_load(const struct strings *folders, struct report *report);
/* The folders to search after the user's, in order. */
const struct strings *headers_folders(void);
/* Whether `path` lies in one of those folders. `header` is then set, to NULL if there is none. */
bool headers_find(const char *path, const struct header **header);
