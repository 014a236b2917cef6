#include "client/base/clock.h"

#include <poll.h>
#include <stddef.h>
#include <time.h>

int64_t clock_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void clock_sleep(int milliseconds)
{
    poll(NULL, 0, milliseconds);
}
