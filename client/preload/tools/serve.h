/* All that libcupj-tools.so exports. */
#pragma once

#include "client/preload/tools/command.h"

/* Does the work of this process, a tool, and ends it. Returns only if its main() is to go on. */
typedef void serve_function(const struct invocation *invocation);
__attribute__((visibility("default"))) serve_function cupj_serve_tool;
