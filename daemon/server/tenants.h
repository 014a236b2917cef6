/* Tells whose a connection is. The kernel gives its uid and its pid. The client may add a secret,
 * or show its PID namespace by passing a descriptor of it. */
#pragma once

#include "daemon/base/config.h"
#include "daemon/files/client.h"

struct tenants {
    const struct config *config;
    struct link containers; /* the least recently seen first */
    size_t most_containers;
    uint64_t own_namespace; /* its inode; 0 if /proc does not tell */
    size_t own_depth;       /* likewise */
    int64_t unmapped_uid;   /* what stands for each uid that is not mapped; -1 if all are */
};

/* The op `tenant`, decoded. */
struct introduction {
    struct bytes secret; /* NULL data if there is none */
    bool alone, has_seed, wants_results;
};

/* Each container that it knows takes a descriptor. */
void tenants_open(struct tenants *tenants, const struct config *config, size_t most_containers);
void tenants_close(struct tenants *tenants);

/* Sets the tenant of a client that has just connected on `socket`. Its uid and pid are set. */
void tenants_place(struct tenants *tenants, struct client *client, int socket);
/* `namespace` is a descriptor for which tenants_is_namespace() holds, or -1. It stays the caller's.
 */
void tenants_introduce(struct tenants *tenants, struct client *client,
                       const struct introduction *introduction, int namespace);
/* Whether it is that of a PID namespace. This touches no file system of the client's. */
bool tenants_is_namespace(int fd);

/* Who may do what concerns the whole daemon: its own user or root, on the node itself. */
bool is_owner(const struct client *client);
