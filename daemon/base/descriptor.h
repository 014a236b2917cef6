/* Giving descriptors up. */
#pragma once

#include "util/descriptors.h"

/* Closes `*fd` unless it is -1, and sets it to that. */
void descriptor_close(int *fd);
/* For one that a client has passed, whose close() may wait for that client's own file system. */
void descriptor_discard(int fd);
/* False while too many of those wait. Take no more from clients then. */
bool descriptor_can_discard(void);
