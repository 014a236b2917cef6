/* Notices the compiles that reach an NVRTC by a way that the drop-in cannot wrap. */
#pragma once

#include <stdbool.h>

/* While this is set, the calling thread's compile is one that the drop-in has made itself. */
void watch_expect_compiler(bool expected);
/* Some NVRTC in this process has begun a compile. */
void watch_compiler_runs(void);
/* For the end of a process in which no NVRTC was seen to load. One that came in under RTLD_DEEPBIND
 * shows a preload nothing. */
void watch_for_hidden_nvrtc(void);
