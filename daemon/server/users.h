/* What each connected user holds of the daemon's descriptors and memory. */
#pragma once

#include <sys/types.h>

#include "daemon/base/list.h"

struct user {
    struct link link;
    uid_t uid;
    size_t connections, buffered;
    size_t programs; /* its `program` requests that have no reply yet */
};

struct users {
    struct link list;
    size_t connections;      /* of all */
    size_t connection_limit; /* for each */
};

void users_init(struct users *users);
/* Counts a connection. NULL if its user has too many. */
struct user *users_admit(struct users *users, uid_t uid);
void users_release(struct users *users, struct user *user);
