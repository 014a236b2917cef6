/* Takes an input apart into modules. A module is the device code of one translation unit: a cubin,
 * PTX, LTO-IR, or a fatbin with several forms of it. An archive has a module or more for each
 * member, and an object that `ld -r` made has one for each object that went into it. */
#pragma once

#include "daemon/base/strings.h"
#include "proto/error.h"

enum module_origin {
    MODULE_BARE,          /* not from a host object: only its code can tell how it was built */
    MODULE_RELOCATABLE,   /* nvcc -dc */
    MODULE_WHOLE_PROGRAM, /* nvcc -c */
    MODULE_REDUNDANT      /* nothing to link: nvcc -dlink's copy of other modules, or no code */
};

struct module {
    struct module *next;
    const char *name; /* "kernels.a(scan.o)" */
    enum input_type type;
    struct bytes data;
    enum module_origin origin;
};

struct container {
    struct module *modules; /* NULL if there is only host code */
    /* NVIDIA's linkers would refuse it, or silently skip some of it. They must be given its modules
     * one by one. */
    bool needs_unpacking;
    /* nvcc's names for the relocatable modules: those that are here, and those that a module of
     * nvcc -dlink was linked from. */
    struct strings present, linked_from;
};

/* `type` is not INPUT_CUDA. The modules point into `data`. The error names the member at fault. */
bool container_open(const char *name, enum input_type type, struct bytes data, struct arena *arena,
                    struct container *container, struct error *error);
