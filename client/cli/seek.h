/* Works out which NVRTC a command would load. */
#pragma once

#include <stdbool.h>

#include "client/base/locate.h"

/* `named` is a library, a toolkit or an environment that the user gave, or NULL. `command` may be
 * empty. */
bool seek_nvrtc(struct search *search, const char *named, char *const *command);
