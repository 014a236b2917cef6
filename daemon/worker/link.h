/* What both linkers share: adding the device runtime, and not taking their word for success. */
#pragma once

#include "daemon/worker/work.h"

/* Links `parts` and sets the work's output. Adds to its log either way. */
typedef bool link_attempt(struct work *work, const struct part *parts, size_t count);

/* `runtime` is the content of libcudadevrt.a, or empty if the toolkit has none. */
void link_with_runtime(struct work *work, link_attempt *attempt, struct bytes runtime);
/* Reads the file into the arena; empty if that fails. */
struct bytes link_read_runtime(const char *path, struct arena *arena);
