#include "util/checksum.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

/* Compiled in, since the tracer may need no library but libc. */
#define XXH_INLINE_ALL
#include <xxhash.h>

static struct checksum from_hash(XXH128_hash_t hash)
{
    return (struct checksum){hash.high64, hash.low64};
}

struct checksum checksum_of(struct bytes bytes)
{
    return from_hash(XXH3_128bits(bytes.size ? bytes.data : "", bytes.size));
}

bool checksum_file(int fd, struct checksum *checksum)
{
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_128bits_reset(&state);
    char block[32 * KIB];
    ssize_t got;
    for (off_t at = 0; (got = TEMP_FAILURE_RETRY(pread(fd, block, sizeof block, at))) > 0;
         at += got)
        XXH3_128bits_update(&state, block, (size_t)got);
    if (got == 0)
        *checksum = from_hash(XXH3_128bits_digest(&state));
    return got == 0;
}

bool checksum_equal(struct checksum a, struct checksum b)
{
    return a.high == b.high && a.low == b.low;
}

void checksum_name_nvrtc(struct checksum library, struct checksum builtins,
                         char name[CHECKSUM_HEX_SIZE])
{
    struct checksum both[] = {library, builtins};
    struct checksum sum = checksum_of((struct bytes){(const char *)both, sizeof both});
    snprintf(name, CHECKSUM_HEX_SIZE, "%016" PRIx64 "%016" PRIx64, sum.high, sum.low);
}
