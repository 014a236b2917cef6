/* Takes an input apart into modules. An archive has a module or more for each member, and an object
 * that `ld -r` made has one for each object that went into it. */
#pragma once

#include "daemon/base/strings.h"
#include "daemon/image/image.h"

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
/* The units in `data`, which has a type other than INPUT_CUDA. None if it is damaged or not of that
 * type. */
const struct code_unit *container_units(struct bytes data, enum input_type type,
                                        struct arena *arena);
