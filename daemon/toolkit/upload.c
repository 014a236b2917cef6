#include "daemon/toolkit/upload.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"

static bool store(struct bytes content, int *fd)
{
    *fd = memfd_create("cupj-user-toolkit", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return *fd >= 0 && bytes_write(*fd, content) &&
           fcntl(*fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) == 0;
}

static void release(void *upload)
{
    upload_close(upload);
}

bool upload_check_size(uint64_t size, struct error *error)
{
    return size <= LIMIT_USER_TOOLKIT_BYTES ||
           error_limit(error, CODE_TOO_LARGE, "NVRTC with its builtins", LIMIT_USER_TOOLKIT_BYTES);
}

struct upload *upload_new(const struct bytes *contents, struct arena *arena, struct error *error)
{
    struct upload *upload = arena_take(arena, sizeof *upload);
    *upload = (struct upload){{-1, -1}, contents[0].size + contents[1].size, {{0}}};
    arena_own(arena, release, upload);
    struct hasher hasher;
    hasher_init(&hasher);
    hasher_text(&hasher, "user toolkit");
    for (size_t i = 0; i < USER_FILE_COUNT; i++) {
        if (!store(contents[i], &upload->files[i])) {
            error_set(error, CODE_BUSY, "the daemon cannot keep a library in memory: %m");
            return NULL;
        }
        hasher_bytes(&hasher, contents[i]);
    }
    upload->identity = hasher_result(&hasher);
    return upload;
}

struct upload upload_move(struct upload *upload)
{
    struct upload moved = *upload;
    for (size_t i = 0; i < USER_FILE_COUNT; i++)
        upload->files[i] = -1;
    return moved;
}

void upload_close(struct upload *upload)
{
    for (size_t i = 0; i < USER_FILE_COUNT; i++)
        descriptor_close(&upload->files[i]);
}
