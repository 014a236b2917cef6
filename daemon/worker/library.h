/* Loads a vendor's library and its functions.
 *
 * Each user declares the few functions it calls, so cupj builds with no CUDA headers and one build
 * serves every toolkit version. */
#pragma once

#include "daemon/base/digest.h"
#include "util/checksum.h"

struct symbol {
    const char *name;
    void *function; /* the address of a function pointer */
};

/* Adds the library's identity to `identity`, if that is not NULL. Returns NULL on failure, when
 * dlerror() says why. */
void *library_load(const char *path, const struct symbol *symbols, size_t count,
                   struct hasher *identity);
/* Adds what stands for all its bytes to `identity`, and returns their checksum. */
struct checksum library_identify(void *library, struct hasher *identity);
