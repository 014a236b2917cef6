#include "daemon/server/users.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "proto/protocol.h"

/* Half of the descriptors stay for other users, the workers and the caches. */
void users_init(struct users *users)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    size_t half = limit.rlim_cur / 2;
    *users =
        (struct users){.connection_limit = half < LIMIT_CONNECTIONS ? half : LIMIT_CONNECTIONS};
    list_init(&users->list);
}

static struct user *find_or_add(struct users *users, uid_t uid)
{
    LIST_EACH (user, struct user, link, &users->list)
        if (user->uid == uid)
            return user;
    struct user *user = NEW(struct user);
    user->uid = uid;
    list_append(&users->list, &user->link);
    return user;
}

struct user *users_admit(struct users *users, uid_t uid)
{
    struct user *user = find_or_add(users, uid);
    if (user->connections >= users->connection_limit)
        return NULL;
    user->connections++;
    users->connections++;
    return user;
}

void users_release(struct users *users, struct user *user)
{
    users->connections--;
    if (--user->connections)
        return;
    assert(!user->buffered);
    list_remove(&user->link);
    free(user);
}
