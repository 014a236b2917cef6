#include "daemon/server/tenants.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"

/* From Linux 6.5, and so newer than the oldest headers that cupj is built with. */
#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif

/* While the daemon holds a namespace, no other can get its inode. */
struct container {
    struct link link;
    int namespace;
    uint64_t inode;
    struct tenant tenant;
};

static struct buffer read_text(const char *path)
{
    struct buffer text = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    buffer_read(&text, fd, MIB);
    descriptor_close(&fd);
    return text;
}

/* NSpid lists a process's pid in each namespace from that of /proc down to its own. 0 if the file
 * does not tell, or the process has ended. */
static size_t depth_in(const char *path)
{
    struct buffer text = read_text(path);
    const char *at = strstr(buffer_text(&text), "\nNSpid:");
    size_t depth = 0;
    while (at && (at = strpbrk(at + 1, "\t\n")) && *at == '\t' && strtol(at, NULL, 10) > 0)
        depth++;
    buffer_free(&text);
    return depth;
}

/* A pidfd shows the depth also where /proc has hidepid, from Linux 5.5 on. The socket's own cannot
 * be that of a later process with the same pid. */
static size_t depth_of_peer(int socket, pid_t pid)
{
    char path[64];
    int pidfd;
    bool is_own =
        getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &(socklen_t){sizeof pidfd}) == 0;
    if (!is_own && errno != ENOPROTOOPT)
        return 0;
    if (!is_own)
        pidfd = descriptor_of_process(pid);
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", pidfd);
    size_t depth = depth_in(path);
    descriptor_close(&pidfd);
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    return depth || is_own ? depth : depth_in(path);
}

/* The link reads "pid:[4026531836]". 0 for any other. */
static uint64_t namespace_at(const char *link)
{
    char target[64] = "";
    bool is_one =
        readlink(link, target, sizeof target - 1) > 0 && text_starts_with(target, "pid:[");
    return is_one ? strtoull(target + strlen("pid:["), NULL, 10) : 0;
}

static uint64_t namespace_of(int fd)
{
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return namespace_at(link);
}

bool tenants_is_namespace(int fd)
{
    return namespace_of(fd) != 0;
}

static int64_t find_unmapped_uid(void)
{
    struct buffer map = read_text("/proc/self/uid_map");
    struct buffer overflow = read_text("/proc/sys/kernel/overflowuid");
    bool maps_all = strstr(buffer_text(&map), " 4294967295\n");
    int64_t uid = overflow.size ? strtoll(buffer_text(&overflow), NULL, 10) : 65534;
    buffer_free(&map);
    buffer_free(&overflow);
    return maps_all ? -1 : uid;
}

void tenants_open(struct tenants *tenants, const struct config *config, size_t most_containers)
{
    *tenants = (struct tenants){.config = config,
                                .most_containers = most_containers,
                                .own_namespace = namespace_at("/proc/self/ns/pid"),
                                .own_depth = depth_in("/proc/self/status"),
                                .unmapped_uid = find_unmapped_uid()};
    list_init(&tenants->containers);
}

static void forget(struct container *container)
{
    list_remove(&container->link);
    close(container->namespace);
    free(container);
}

void tenants_close(struct tenants *tenants)
{
    LIST_EACH (container, struct container, link, &tenants->containers)
        forget(container);
}

/* Nothing tells when a container has ended, so the oldest of those that a uid has makes way once
 * that uid has half of the room. */
static void make_room(struct tenants *tenants, uid_t uid)
{
    struct container *oldest = NULL;
    size_t all = 0, own = 0;
    LIST_EACH (container, struct container, link, &tenants->containers) {
        all++;
        if (container->tenant.uid == uid && !own++)
            oldest = container;
    }
    if (oldest && own >= tenants->most_containers / 2)
        forget(oldest);
    else if (all && all >= tenants->most_containers)
        forget(LIST_FIRST(struct container, link, &tenants->containers));
}

/* NULL if the daemon has no descriptor left. */
static struct container *container_of(struct tenants *tenants, uid_t uid, int namespace)
{
    uint64_t inode = namespace_of(namespace);
    LIST_EACH (container, struct container, link, &tenants->containers) {
        if (container->inode == inode && container->tenant.uid == uid) {
            list_move_to_end(&tenants->containers, &container->link);
            return container;
        }
    }
    make_room(tenants, uid);
    int held = fcntl(namespace, F_DUPFD_CLOEXEC, 0);
    if (held < 0)
        return NULL;
    struct container *container = NEW(struct container);
    *container = (struct container){
        .namespace = held, .inode = inode, .tenant = tenant_new(TENANT_CONTAINER, uid)};
    list_append(&tenants->containers, &container->link);
    return container;
}

static bool is_mapped(const struct tenants *tenants, uid_t uid)
{
    return uid != tenants->unmapped_uid;
}

/* Only its owner and root get into the folder of a private daemon's socket, unless that was put
 * somewhere else. Any other user then stays apart. */
static bool is_at_own_daemon(const struct tenants *tenants, uid_t uid)
{
    return tenants->config->private && is_mapped(tenants, uid) && (uid == geteuid() || uid == 0);
}

static struct tenant tenant_without_secret(struct tenants *tenants, const struct client *client,
                                           int namespace)
{
    uid_t uid = client->tenant.uid;
    if (is_at_own_daemon(tenants, uid)) {
        struct tenant owner = tenant_of_user(geteuid());
        owner.uid = uid;
        return owner;
    }
    if (client->is_on_node)
        return tenant_of_user(uid);
    const struct container *container =
        namespace >= 0 && is_mapped(tenants, uid) ? container_of(tenants, uid, namespace) : NULL;
    return container ? container->tenant : tenant_new(TENANT_CONNECTION, uid);
}

void tenants_place(struct tenants *tenants, struct client *client, int socket)
{
    client->is_on_node = is_mapped(tenants, client->tenant.uid) && client->pid > 0 &&
                         tenants->own_depth &&
                         depth_of_peer(socket, client->pid) == tenants->own_depth;
    client->tenant = tenant_without_secret(tenants, client, -1);
}

void tenants_introduce(struct tenants *tenants, struct client *client,
                       const struct introduction *introduction, int namespace)
{
    uid_t uid = client->tenant.uid;
    client->is_on_node |= is_mapped(tenants, uid) && client->pid > 0 && namespace >= 0 &&
                          namespace_of(namespace) == tenants->own_namespace;
    client->is_on_node &= !introduction->alone;
    client->has_seed = introduction->has_seed;
    client->wants_results = introduction->wants_results;
    if (introduction->alone)
        client->tenant = tenant_new(TENANT_CONNECTION, uid);
    else if (introduction->secret.data)
        client->tenant = tenant_of_secret(uid, introduction->secret);
    else
        client->tenant = tenant_without_secret(tenants, client, namespace);
}

/* In a container, uid 0 or the owner's may be anyone's. */
bool is_owner(const struct client *client)
{
    return (client->tenant.uid == geteuid() || client->tenant.uid == 0) && client->is_on_node;
}
