/* XXH3-128: tells contents apart at the speed of memory, and is no defence against an enemy. So a
 * checksum is only ever the word of the one who uses the result. */
#pragma once

#include "util/buffer.h"

struct checksum {
    uint64_t high, low;
};

#define CHECKSUM_HEX_SIZE 33

struct checksum checksum_of(struct bytes bytes);
/* Of all that is in the file. False, with errno set, if it cannot be read. */
bool checksum_file(int fd, struct checksum *checksum);
bool checksum_equal(struct checksum a, struct checksum b);
/* The name of an NVRTC, given the checksums of its library and of its builtins. */
void checksum_name_nvrtc(struct checksum library, struct checksum builtins,
                         char name[CHECKSUM_HEX_SIZE]);
