/* Cubins: the ELF files that a GPU loads. */
#pragma once

#include "daemon/image/image.h"

bool cubin_describe(struct bytes data, struct code_unit *unit);
/* Read from the ELF, since asking the assembler for its report changes the cubin's bytes. */
struct kernels cubin_kernels(struct bytes data, struct arena *arena);
