/* What a client says about one path. An answer carries these as they lie, 48 bytes each. */
#pragma once

#include <stdint.h>

enum stamp_kind {
    STAMP_ABSENT, /* nothing there, or a folder */
    STAMP_FILE,
    STAMP_UNREADABLE,
    STAMP_TOO_LARGE,
    STAMP_KIND_COUNT
};

/* How far an equal stamp stands for equal content. */
enum stamp_trust {
    TRUST_NONE,       /* another change could leave the same times */
    TRUST_CONNECTION, /* the file may be in a container image, and another image may repeat them */
    TRUST_TENANT
};

struct stamp {
    uint32_t kind;
    uint32_t trust;
    uint64_t device;
    uint64_t inode;
    uint64_t size;
    int64_t mtime_ns;
    int64_t ctime_ns;
};

_Static_assert(sizeof(struct stamp) == 48, "the wire format has no padding");
