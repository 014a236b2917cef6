/* The files beside a private daemon's socket: SOCKET.log, the daemon's SOCKET.lock, and
 * SOCKET.start, which is locked by the process that is starting the daemon. */
#pragma once

#include "proto/error.h"

/* Opens a file of this user's own to append to, and makes it if need be. -1 on failure. */
int socket_file_open(const char *socket, const char *suffix, struct error *error);
/* Opens and locks it, without waiting. Fails with CODE_BUSY if another process has the lock. Where
 * there are no locks, it only opens. */
int socket_file_lock(const char *socket, const char *suffix, struct error *error);
/* Removes the file and closes `lock`. Does nothing if that is -1. */
void socket_file_unlock(const char *socket, const char *suffix, int lock);
/* Removes what dead daemons of other Slurm jobs have left in the folder of this private socket. */
void socket_files_sweep(const char *own_socket);
