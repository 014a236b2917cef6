/* Times one action, alone or on many threads. All times are in seconds. */
#pragma once

#include <stddef.h>

#define MOST_THREADS 256

typedef void action(void *context);

double time_now(void);
void time_sleep(double seconds);
/* Sorts `values`, and returns the one that is `share` of the way up. */
double quantile(double *values, size_t count, double share);

/* That quantile, or the median, of the times of `count` calls. */
double time_quantile(action *act, void *context, size_t count, double share);
double time_median(action *act, void *context, size_t count);
/* Calls a second, when `threads` threads start together and make `each` calls. Thread i gets the
 * context that lies i * `stride` bytes after the first; so with 0, they share it. */
double time_rate(action *act, void *contexts, size_t stride, size_t threads, size_t each);
