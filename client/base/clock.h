#pragma once

#include <stdint.h>

/* Milliseconds on a clock that is never set. */
int64_t clock_ms(void);
/* The CPU time that this thread has used, and the process's children that have ended. */
double clock_cpu_ms(void);
/* A signal may cut it short. */
/* The CPU time of all its threads. */
double clock_process_ms(void);
void clock_sleep(int milliseconds);
