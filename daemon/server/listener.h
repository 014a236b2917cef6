/* The listening socket. */
#pragma once

#include "proto/error.h"

struct listener {
    int fd;
    int lock;   /* or -1 */
    char *path; /* to remove at the end, or NULL */
};

/* A socket from the service manager takes the place of `path`. Otherwise this refuses a socket that
 * another daemon has, and takes over one that a dead daemon left. */
bool listener_open(struct listener *listener, const char *path, struct error *error);
/* Removes the socket and gives up the lock, so that a successor can start. `fd` stays the caller's.
 */
void listener_release(struct listener *listener);
