/* Bytes that are too many for one command, kept as strings of a mebibyte each.
 *
 * hiredis copies a value on the loop, and a server serves nobody else while it sends one. */
#pragma once

#include "daemon/base/digest.h"
#include "daemon/fleet/store.h"

/* `whole` says that every part went, or came with the right size. */
typedef void parts_callback(void *context, bool whole);

/* `name` must differ wherever the bytes do. `owner` is the key that is to refer to them. Both it
 * and the bytes, which are not empty, must last until the callback. */
void parts_put(struct store *store, const struct digest *name, const char *owner,
               struct bytes bytes, parts_callback *callback, void *context);
/* Fills `size` bytes at `out`. It gives up at `deadline`, by loop_now(), which is still to come. */
void parts_get(struct store *store, const struct digest *name, char *out, size_t size,
               uint64_t deadline, parts_callback *callback, void *context);
