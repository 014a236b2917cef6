#include "client/lib/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/base/filesystem.h"

#define PATH_SIZE sizeof(((struct sockaddr_un *)NULL)->sun_path)
#define NOBODY ((uid_t)-1)

static void private_path(char path[PATH_SIZE])
{
    char file[48] = "cupj.sock";
    const char *job = secure_getenv("SLURM_JOB_ID");
    if (job && job[0] && !strchr(job, '/'))
        snprintf(file, sizeof file, "cupj-%.32s.sock", job);

    /* su and batch systems hand on a runtime folder that is another user's, or gone. */
    const char *runtime = secure_getenv("XDG_RUNTIME_DIR");
    if (folder_is_usable(runtime) && folder_is_ours(runtime) &&
        snprintf(path, PATH_SIZE, "%s/cupj/%s", runtime, file) < (int)PATH_SIZE)
        return;
    const char *temporary = secure_getenv("TMPDIR");
    if (folder_is_usable(temporary) &&
        snprintf(path, PATH_SIZE, "%s/cupj-%u/%s", temporary, geteuid(), file) < (int)PATH_SIZE)
        return;
    snprintf(path, PATH_SIZE, "/tmp/cupj-%u/%s", geteuid(), file);
}

size_t cupj_private_socket(char *path, size_t size)
{
    char whole[PATH_SIZE];
    private_path(whole);
    return (size_t)snprintf(path, size, "%s", whole);
}

/* Never 0, 1 or 2: a program that has closed one of those may still print to it. */
static int open_socket(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    return moved;
}

static bool dial(const char *path, int *connected, struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(path);
    if (length >= PATH_SIZE) {
        error_set(error, CODE_BAD_REQUEST,
                  "a socket's path can have %zu bytes, and this has %zu: %s", PATH_SIZE - 1, length,
                  path);
        return error_hint(error, "use a shorter path, or a link to its folder");
    }
    memcpy(address.sun_path, path, length);

    int fd = open_socket();
    if (fd < 0)
        return error_set(error, CODE_UNAVAILABLE, "cannot make a socket: %m");
    /* On a Unix socket, the timeout for sending also bounds connect(). */
    struct timeval tick = {.tv_usec = TICK_MS * 1000L};
    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &tick, sizeof tick) == 0 &&
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &tick, sizeof tick) == 0 &&
        connect(fd, (struct sockaddr *)&address, sizeof address) == 0) {
        *connected = fd;
        return true;
    }
    if (errno == EAGAIN || errno == EINTR) {
        error_set(error, CODE_BUSY, "the daemon at %s accepts no connection", path);
    } else {
        error_set(error, CODE_NO_DAEMON, "no daemon answers at %s: %m", path);
        error_hint(error, "check the path, or start one with `cupj-client start`");
    }
    close(fd);
    return false;
}

static uid_t peer_uid(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.uid : NOBODY;
}

/* The system's daemon runs as a user of its own. It is vouched for by its folder, in which nobody
 * else could have put a socket. */
static bool system_is_trusted(int fd)
{
    uid_t uid = peer_uid(fd);
    struct stat folder;
    return uid == 0 || uid == geteuid() ||
           (stat(SYSTEM_SOCKET_FOLDER, &folder) == 0 && !(folder.st_mode & (S_IWGRP | S_IWOTH)));
}

/* Anyone can make a folder in /tmp under our name, and would then read our code and choose the
 * images that we run. */
static bool dial_private(int *connected, struct error *error)
{
    char path[PATH_SIZE], folder[PATH_SIZE];
    private_path(path);
    snprintf(folder, sizeof folder, "%.*s", (int)(strrchr(path, '/') - path), path);

    int fd = -1;
    if (folder_is_ours(folder)) {
        if (!dial(path, &fd, error))
            return false;
        if (peer_uid(fd) == geteuid()) {
            *connected = fd;
            return true;
        }
        close(fd);
    } else if (access(folder, F_OK) != 0) {
        error_set(error, CODE_NO_DAEMON, "no daemon answers at %s or %s", SYSTEM_SOCKET, path);
        return error_hint(error, "start one with `cupj-client start`");
    }
    error_set(error, CODE_NO_DAEMON, "the private socket %s is not this user's own", path);
    return error_hint(error, "set $XDG_RUNTIME_DIR to a folder of your own");
}

bool socket_connect(const char *named, struct peer *peer, struct error *error)
{
    int fd = -1;
    if (dial(named ? named : SYSTEM_SOCKET, &fd, error))
        *peer = (struct peer){.fd = fd, .trusted = named || system_is_trusted(fd)};
    else if (!named && error->code == CODE_NO_DAEMON && dial_private(&fd, error))
        *peer = (struct peer){.fd = fd, .trusted = true, .is_private = true};
    return fd >= 0;
}
