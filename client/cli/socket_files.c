#include "client/cli/socket_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/cli/print.h"

/* A named socket may lie in a folder where others can plant files. */
int socket_file_open(const char *socket, const char *suffix, struct error *error)
{
    char *path = formatted("%s%s", socket, suffix);
    struct stat status;
    int fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC, 0600);
    if (fd < 0) {
        error_set(error, CODE_UNAVAILABLE, "cannot open %s: %m", path);
    } else if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid()) {
        error_set(error, CODE_UNAVAILABLE, "%s is not a file of your own", path);
        close(fd);
        fd = -1;
    }
    free(path);
    return fd;
}

static bool leads_to(const char *path, int fd)
{
    struct stat named, opened;
    return lstat(path, &named) == 0 && fstat(fd, &opened) == 0 && named.st_dev == opened.st_dev &&
           named.st_ino == opened.st_ino;
}

int socket_file_lock(const char *socket, const char *suffix, struct error *error)
{
    int fd = socket_file_open(socket, suffix, error);
    if (fd < 0)
        return -1;
    /* The last holder may have removed the file since it was opened, and its lock is then void. */
    char *path = formatted("%s%s", socket, suffix);
    if ((flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) || !leads_to(path, fd)) {
        error_set(error, CODE_BUSY, "another process holds the lock on %s", path);
        close(fd);
        fd = -1;
    }
    free(path);
    return fd;
}

static void remove_file(const char *socket, const char *suffix)
{
    char *path = formatted("%s%s", socket, suffix);
    unlink(path);
    free(path);
}

void socket_file_unlock(const char *socket, const char *suffix, int lock)
{
    if (lock < 0)
        return;
    remove_file(socket, suffix);
    close(lock);
}

/* True only if that is certain. A service manager listens without the lock. */
static bool nobody_listens(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct stat status;
    if (lstat(path, &status) != 0)
        return errno == ENOENT;
    if (!S_ISSOCK(status.st_mode) || strlen(path) >= sizeof address.sun_path)
        return false;
    memcpy(address.sun_path, path, strlen(path));
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool refused =
        connect(fd, (struct sockaddr *)&address, sizeof address) != 0 && errno == ECONNREFUSED;
    close(fd);
    return refused;
}

/* The locks keep a daemon from starting there meanwhile. */
static void remove_if_dead(const char *socket)
{
    struct error ignored;
    int starter = socket_file_lock(socket, ".start", &ignored);
    int daemon = starter < 0 ? -1 : socket_file_lock(socket, ".lock", &ignored);
    if (daemon >= 0 && nobody_listens(socket)) {
        remove_file(socket, "");
        remove_file(socket, ".log");
    }
    socket_file_unlock(socket, ".lock", daemon);
    socket_file_unlock(socket, ".start", starter);
}

static int is_file_of_a_job(const struct dirent *entry)
{
    return fnmatch("cupj-*.sock?(.lock|.log|.start)", entry->d_name, FNM_EXTMATCH) == 0;
}

void socket_files_sweep(const char *own_socket)
{
    char *folder = formatted("%.*s", (int)(basename(own_socket) - own_socket), own_socket);
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_file_of_a_job, NULL);
    for (int i = 0; i < count; i++) {
        char *socket = formatted("%s%s", folder, entries[i]->d_name);
        char *suffix = strrchr(socket, '.');
        if (strcmp(suffix, ".sock") != 0)
            *suffix = '\0';
        if (strcmp(socket, own_socket) != 0)
            remove_if_dead(socket);
        free(socket);
        free(entries[i]);
    }
    free((void *)entries);
    free(folder);
}
