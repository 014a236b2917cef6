/* Passing a descriptor over a Unix socket, along with a few bytes. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* `fd` may be -1 for none, and stays the caller's. True if all the bytes went. */
bool descriptor_send(int socket, const void *data, size_t size, int fd);
/* Like recv(). `fd` gets the descriptor, which the caller then owns, or -1. */
ssize_t descriptor_receive(int socket, void *data, size_t size, int *fd);
/* Closes `*fd` unless it is -1, and sets it to that. */
void descriptor_close(int *fd);
