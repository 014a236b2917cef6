/* Puts libraries into the $LD_PRELOAD of the commands that this process will start. Both calls
 * complain on failure. */
#pragma once

#include <stdbool.h>

bool preload_dropin(void);
/* Once the loader has this NVRTC, it gives it to whoever asks for one of that name. */
bool preload_nvrtc(const char *path);
