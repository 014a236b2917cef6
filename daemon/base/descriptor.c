#include "daemon/base/descriptor.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <unistd.h>

enum {
    MOST_DISCARDS = 8
};

static atomic_int discards;

void descriptor_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void *close_and_count(void *fd)
{
    close((int)(intptr_t)fd);
    discards--;
    return NULL;
}

void descriptor_discard(int fd)
{
    pthread_t thread;
    discards++;
    if (pthread_create(&thread, NULL, close_and_count, (void *)(intptr_t)fd) == 0)
        pthread_detach(thread);
    else
        close_and_count((void *)(intptr_t)fd);
}

bool descriptor_can_discard(void)
{
    return discards < MOST_DISCARDS;
}
