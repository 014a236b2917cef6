/* NVRTC with NVIDIA's cache switched on. That takes the driver, which would change every other
 * compile in the process, so it runs in a child. */
#pragma once

#include "tests/bench/daemon.h"

/* Forks the child. Call it before NVRTC is loaded; the child loads nothing until it is asked. */
void nvidia_cache_start(const struct daemon *daemon);
/* Sets the time of a hit for the small kernel and returns NULL, or returns why there is none. */
const char *nvidia_cache_time_hit(double *seconds);
