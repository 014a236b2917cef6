/* Descriptors that come from another process, go to one, or stand for one. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

void descriptors_close_above(int last_kept);

/* Passes `fd` over a Unix socket, along with a few bytes. It may be -1 for none, and stays the
 * caller's. True if all the bytes went. */
bool descriptor_send(int socket, const void *data, size_t size, int fd);
/* Like recv(). `fd` gets the descriptor, which the caller then owns, or -1. */
ssize_t descriptor_receive(int socket, void *data, size_t size, int *fd);
/* A pidfd, which is close-on-exec; or -1, as before Linux 5.3. */
int descriptor_of_process(pid_t pid);
