/* What one release of nvJitLink cannot do. */
#pragma once

#include <stdbool.h>

#include "proto/jit.h"

struct linker_limits {
    bool no_relocatable_output;
    bool lacks_option[JIT_COUNT];
};
