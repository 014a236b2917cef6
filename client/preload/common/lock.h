/* The one lock over the drop-in's lists. A child of fork() finds it free. Nobody calls the loader
 * while holding it, since a library's constructor may call NVRTC. */
#pragma once

void lock(void);
void unlock(void);
