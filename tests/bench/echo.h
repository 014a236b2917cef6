/* Servers that do no work: they answer each request with so many bytes. */
#pragma once

#include <sys/types.h>

#define ECHO_MOST_BYTES 65536

struct echo_sizes {
    size_t request, reply;
};

struct echo_client {
    int fd;
    struct echo_sizes sizes;
};

/* Each forks a server, for process_stop() to end. The blocking one takes a single client. */
pid_t echo_start_blocking(struct echo_sizes sizes);
pid_t echo_start_libuv(struct echo_sizes sizes);

/* Connects to the server started last. The caller closes `fd`. */
struct echo_client echo_connect(struct echo_sizes sizes);
/* An action on a client: one round trip. */
void echo_call(void *client);
