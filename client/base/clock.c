#include "client/base/clock.h"

#include <poll.h>
#include <stddef.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <time.h>

int64_t clock_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static double ms_on(clockid_t clock)
{
    struct timespec used;
    clock_gettime(clock, &used);
    return 1e3 * (double)used.tv_sec + 1e-6 * (double)used.tv_nsec;
}

double clock_thread_ms(void)
{
    return ms_on(CLOCK_THREAD_CPUTIME_ID);
}

double clock_process_ms(void)
{
    return ms_on(CLOCK_PROCESS_CPUTIME_ID);
}

double clock_children_ms(void)
{
    struct rusage children;
    getrusage(RUSAGE_CHILDREN, &children);
    timeradd(&children.ru_utime, &children.ru_stime, &children.ru_utime);
    return 1e3 * (double)children.ru_utime.tv_sec + 1e-3 * (double)children.ru_utime.tv_usec;
}

void clock_sleep(int milliseconds)
{
    poll(NULL, 0, milliseconds);
}
