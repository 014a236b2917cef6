/* What one release of nvJitLink cannot do. */
#pragma once

#include <stdbool.h>

struct linker_limits {
    bool no_relocatable_output;
};
