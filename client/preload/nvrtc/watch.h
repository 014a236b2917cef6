/* Notices the compiles that reach an NVRTC by a way that the drop-in cannot wrap. */
#pragma once

#include <stdbool.h>

/* While this is set, the calling thread's compile is one that the drop-in has made itself. */
void watch_expect_compiler(bool expected);
/* The code at `caller` is an NVRTC that is being loaded, and its calls to libc reach the drop-in.
 * Safe before libc is ready. */
void watch_nvrtc_loads(const void *caller);
/* The code at `caller` is a compiler's front end, and begins a compile. */
void watch_compiler_runs(const void *caller);

/* An NVRTC that came in under RTLD_DEEPBIND or dlmopen() shows a preload nothing. These look for
 * one: among what a handle from dlopen() has brought along, and in the whole process. */
void watch_search_handle(void *handle);
void watch_search_process(void);
