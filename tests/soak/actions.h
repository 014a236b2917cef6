/* What a client does. Each action checks that its replies are the right ones, or ends the run. */
#pragma once

#include <cupj.h>

struct client {
    cupj_client *cupj;
    unsigned random; /* rand_r()'s state */
};

/* Writes the headers that clients serve, into the current folder. */
void actions_prepare(void);
/* Takes one action at random, and returns how many requests that made. */
size_t actions_take(struct client *client);
