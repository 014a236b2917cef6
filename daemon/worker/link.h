/* What both linkers share: adding the device runtime, and not taking their word for success. */
#pragma once

#include "daemon/image/container.h"
#include "daemon/worker/work.h"

/* Links `parts` and sets the work's output. Adds to its log either way. */
typedef bool link_attempt(struct work *work, const struct part *parts, size_t count);

/* `runtime` is the content of libcudadevrt.a, or empty if the toolkit has none. */
void link_with_runtime(struct work *work, link_attempt *attempt, struct bytes runtime);
/* Reads the file into the arena; empty if that fails. */
struct bytes link_read_runtime(const char *path, struct arena *arena);

/* The modules of a part. None if it is damaged, which the daemon has ruled out for a job's own. */
struct container link_open(const struct part *part, struct arena *arena);
/* Has a copy of the data, since a member of an archive need not be aligned. */
struct part link_part(const struct module *module, struct arena *arena);
/* Replaces each part that a linker would not take whole by its modules. */
void link_unpack(struct job *job);
