/* The files of an NVRTC, as a client has sent them. */
#pragma once

#include "daemon/base/arena.h"
#include "daemon/job/frames.h"
#include "proto/error.h"

struct upload {
    int files[USER_FILE_COUNT]; /* sealed, and in memory */
    size_t size;
    struct digest identity; /* of their bytes, whatever those say of themselves */
};

bool upload_check_size(uint64_t size, struct error *error);
/* `contents` has USER_FILE_COUNT files. The upload and its descriptors are the arena's. May run off
 * the loop. */
struct upload *upload_new(const struct bytes *contents, struct arena *arena, struct error *error);
/* The caller closes what this returns. */
struct upload upload_move(struct upload *upload);
void upload_close(struct upload *upload);
