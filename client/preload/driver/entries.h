/* The entries of NVIDIA's ComputeCache, as actions.
 *
 * An entry is opaque. It holds its compiler's build date, the architecture, the options, the whole
 * input and a checksum, and the driver refuses one in which any of that is wrong. The key has its
 * name, the driver's build id, and the GPUs' models, which an entry does not hold. */
#pragma once

#include <stdio.h>

/* libcupj must be loaded. `caller` is an address in the driver. */

/* The entry's bytes. With NULL the driver compiles, and other processes wait for that. */
FILE *entries_read(const char *name, const void *caller);
/* A file in memory, so that a full disk cannot cut the entry. Once it is closed, it goes to cupj
 * and to `file`, which is open at `path` or is NULL. NULL if it cannot be made. */
FILE *entries_write(const char *path, const void *caller, FILE *file);
/* Closes any stream with `next`, which is the real fclose(). */
int entries_close(FILE *stream, int (*next)(FILE *));
