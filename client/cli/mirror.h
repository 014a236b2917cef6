/* Programs find their toolkit from where NVRTC lies: CuPy takes the folder two above its real path.
 * So the drop-in is preloaded as a copy, from a folder that mirrors the real toolkit with links. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Makes or refreshes the mirror, and sets `copy`. Its path depends only on the two that are given,
 * as it can end up in a compile's options. Many processes may do this at once. */
bool mirror_toolkit(const char *nvrtc, const char *dropin, char copy[PATH_MAX]);
