#pragma once

#include <stdint.h>

/* Milliseconds on a clock that is never set. */
int64_t clock_ms(void);
/* CPU time: of this thread, of all threads, and of the children that were waited for. */
double clock_thread_ms(void);
double clock_process_ms(void);
double clock_children_ms(void);
void clock_sleep(int milliseconds);
