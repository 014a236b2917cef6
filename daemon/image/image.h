/* What device code says about itself: its type, architectures and kernels.
 *
 * NVIDIA documents none of the binary formats. The layouts here are those of CUDA 12 and 13, and
 * the tests hold them against the real tools. Nothing here trusts its input. */
#pragma once

#include "daemon/base/strings.h"
#include "proto/arch.h"
#include "proto/input.h"
#include "proto/protocol.h"

enum module_origin {
    MODULE_BARE,          /* not from a host object: only its code can tell how it was built */
    MODULE_RELOCATABLE,   /* nvcc -dc */
    MODULE_WHOLE_PROGRAM, /* nvcc -c */
    MODULE_REDUNDANT      /* nothing to link: nvcc -dlink's copy of other modules, or no code */
};

/* The device code of one translation unit: a cubin, PTX, LTO-IR, or a fatbin with several forms of
 * it. */
struct module {
    struct module *next;
    const char *name; /* "kernels.a(scan.o)" */
    enum input_type type;
    struct bytes data;
    enum module_origin origin;
};

struct kernel {
    const char *name;
    bool measured; /* PTX has names only */
    uint64_t registers, shared_bytes, local_bytes, constant_bytes;
};

/* One cubin, PTX or LTO-IR, alone or inside a container. */
struct code_unit {
    struct code_unit *next;
    const struct module *module; /* the units of one module follow each other */
    enum input_type type;
    struct arch arch;
    struct bytes data;  /* empty if it is compressed */
    bool whole_program; /* known to be built without -rdc, so that a linker would drop it */
    unsigned version;   /* major * 100 + minor, of CUDA, PTX or the IR as the type goes; or 0 */
    struct bytes lz4;   /* if it is compressed in that way, and otherwise empty */
    uint64_t full_size; /* of what `lz4` holds */
};

/* Lists the units of these modules. The error names the one that is damaged. */
bool image_list(const struct module *modules, struct arena *arena, struct code_unit **units,
                struct error *error);
/* The first unit of the module after `unit`'s, or NULL. */
const struct code_unit *image_next_module(const struct code_unit *unit);

/* What the unit's `lz4` holds. Empty if it has none, or that is damaged. */
struct bytes image_decompress(const struct code_unit *unit, struct arena *arena);

/* The size of the fatbin that `data` starts with, or 0 if it has no whole one. */
size_t image_fatbin_size(struct bytes data);

struct kernels {
    struct kernel *items;
    size_t count;
};

/* The kernels of a cubin or of PTX; none for another type. The names may point into `data`. */
struct kernels image_kernels(struct bytes data, enum input_type type, struct arena *arena);

bool cubin_describe(struct bytes data, struct code_unit *unit);

/* The assembler stops at any byte over 127, even in a comment. Replaces those in comments by '?'.
 */
void ptx_tame_comments(char *text, size_t size);
/* nvJitLink does not recognise PTX that has a line marker before .version. Overwrites those with
 * blanks. */
void ptx_blank_opening_markers(char *text, size_t size);
