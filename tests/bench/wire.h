/* The protocol below libcupj. */
#pragma once

#include "client/lib/cupj.h"
#include "util/buffer.h"

/* A listener takes the place of any earlier one at `path`. */
int wire_listen(const char *path);
int wire_connect(const char *path);
/* The very bytes that libcupj sends for `request`. */
struct buffer wire_capture(const cupj_request *request);
/* The paths, each ended by a NUL, whose stamps the daemon wants before it answers `request`. */
struct buffer wire_stamped_paths(const char *socket, const cupj_request *request);
