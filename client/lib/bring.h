/* The caller's own NVRTC: knowing it by its bytes, and handing it to a daemon that cannot read it.
 */
#pragma once

#include <limits.h>

#include "client/lib/status.h"
#include "util/checksum.h"

struct nvrtc_files {
    const char *library;
    char builtins[PATH_MAX];
    /* Set by nvrtc_files_identify(). */
    uint64_t size;
    char checksum[CHECKSUM_HEX_SIZE];
};

/* With `builtins` NULL, they are sought beside the library. */
bool nvrtc_files_find(struct nvrtc_files *files, const char *library, const char *builtins,
                      struct error *error);
/* Reads the files only if the daemon does not remember the checksum for their stamps. */
bool nvrtc_files_identify(struct nvrtc_files *files, cupj_client *client, int timeout_ms,
                          struct error *error);
/* Returns the reply to the op "bring", which names the toolkit if it is a success. The files are
 * sent only if this tenant has not brought them. */
cupj_result *nvrtc_files_bring(const struct nvrtc_files *files, cupj_client *client,
                               int timeout_ms);
