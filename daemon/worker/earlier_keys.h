/* Up to release 0.4.0, a key knew a library by its build id alone, which a patched copy keeps. What
 * those releases stored is still found for NVIDIA's own bytes, and for no others. */
#pragma once

#include "util/checksum.h"

bool earlier_keys_fit(struct checksum library);
