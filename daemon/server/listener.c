#include "daemon/server/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/memory.h"
#include "daemon/server/manager.h"

static bool refuse_second(const char *path, struct error *error)
{
    return error_set(error, CODE_BUSY, "another daemon is already listening on %s", path);
}

/* Two daemons that start at once would otherwise each take the other's socket for a dead one's. */
static bool lock(struct listener *listener, const char *path, struct error *error)
{
    char *name = memory_printf("%s.lock", path);
    char *folder = memory_text((struct bytes){path, (size_t)(basename(path) - path)});
    mkdir(folder, 0755);
    listener->lock = open(name, O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (listener->lock < 0)
        error_set(error, CODE_UNAVAILABLE, "cannot create %s: %s", name, strerror(errno));
    else if (flock(listener->lock, LOCK_EX | LOCK_NB) != 0)
        refuse_second(path, error);
    free(folder);
    free(name);
    return error->code == CODE_OK;
}

static bool clear_the_way(const struct sockaddr_un *address, struct error *error)
{
    struct stat status;
    if (lstat(address->sun_path, &status) != 0)
        return true;
    if (!S_ISSOCK(status.st_mode))
        return error_set(error, CODE_UNAVAILABLE, "%s exists, and is not a socket",
                         address->sun_path);
    /* A service manager listens without the lock. */
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool alive =
        probe >= 0 &&
        (connect(probe, (const struct sockaddr *)address, sizeof *address) == 0 || errno == EAGAIN);
    descriptor_close(&probe);
    if (alive)
        return refuse_second(address->sun_path, error);
    unlink(address->sun_path);
    return true;
}

static bool listen_at(struct listener *listener, const struct sockaddr_un *address,
                      struct error *error)
{
    listener->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    mode_t mask = umask(0111); /* the folder's permissions decide who reaches it */
    bool bound = listener->fd >= 0 &&
                 bind(listener->fd, (const struct sockaddr *)address, sizeof *address) == 0;
    umask(mask);
    if (!bound || listen(listener->fd, SOMAXCONN) != 0)
        return error_set(error, CODE_UNAVAILABLE, "cannot listen on %s: %s", address->sun_path,
                         strerror(errno));
    listener->path = memory_text(bytes_of(address->sun_path));
    return true;
}

bool listener_open(struct listener *listener, const char *path, struct error *error)
{
    *listener = (struct listener){.fd = manager_socket(), .lock = -1};
    if (listener->fd >= 0)
        return true;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path)
        return error_set(error, CODE_BAD_REQUEST,
                         "the socket's path is too long: it has %zu bytes, and the most is %zu",
                         strlen(path), sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, strlen(path));
    if (lock(listener, path, error) && clear_the_way(&address, error) &&
        listen_at(listener, &address, error))
        return true;
    descriptor_close(&listener->fd);
    listener_release(listener);
    return false;
}

void listener_release(struct listener *listener)
{
    if (listener->path)
        unlink(listener->path);
    free(listener->path);
    listener->path = NULL;
    descriptor_close(&listener->lock);
}
