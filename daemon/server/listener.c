#include "daemon/server/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/base/log.h"

/* The listening socket that it passed, or -1. */
static int manager_socket(void)
{
    bool passed = sd_listen_fds(true) >= 1 &&
                  sd_is_socket(SD_LISTEN_FDS_START, AF_UNIX, SOCK_STREAM, true) > 0;
    return passed ? SD_LISTEN_FDS_START : -1;
}

static void notify_watchdog(void *context)
{
    (void)context;
    sd_notify(false, "WATCHDOG=1");
}

static void on_notified(void *context)
{
    struct manager *manager = context;
    manager->notifying = false;
    if (manager->watchdog)
        timer_start(manager->watchdog, manager->every_ms);
}

/* sd_notify() waits for a manager that does not read. */
static void on_watchdog(void *context)
{
    struct manager *manager = context;
    manager->notifying = true;
    loop_offload(SIZE_MAX, notify_watchdog, on_notified, manager);
}

void manager_open(struct manager *manager)
{
    uint64_t limit_us;
    *manager = (struct manager){.watchdog = timer_new(on_watchdog, manager)};
    sd_notify(false, "READY=1");
    if (sd_watchdog_enabled(false, &limit_us) > 0) {
        manager->every_ms = limit_us / 1000 / 3 + 1;
        on_watchdog(manager);
    }
}

static void ask_for_time(void *context)
{
    const struct manager *manager = context;
    sd_notifyf(false, "EXTEND_TIMEOUT_USEC=%" PRIu64, manager->wanted_ms * 1000);
}

void manager_ask_for_time(struct manager *manager, uint64_t milliseconds)
{
    manager->wanted_ms = milliseconds;
    loop_offload(SIZE_MAX, ask_for_time, NULL, manager);
}

void manager_close(struct manager *manager, uint64_t milliseconds)
{
    if (!manager->notifying)
        sd_notifyf(false, "STOPPING=1\nEXTEND_TIMEOUT_USEC=%" PRIu64, milliseconds * 1000);
    timer_free(manager->watchdog);
    manager->watchdog = NULL;
}

void manager_report_failure(const char *cause)
{
    sd_notifyf(false, "STATUS=%s", cause);
}

/* The socket. */

/* A daemon that has the lock but does not listen is about to, or is about to let go. */
enum {
    LOCK_TRIES = 150,
    LOCK_PAUSE_US = 20 * 1000
};

static struct sockaddr_un address_of(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, path, strlen(path));
    return address;
}

static bool is_listened_on(const char *path)
{
    struct sockaddr_un address = address_of(path);
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool alive = probe >= 0 && (connect(probe, (struct sockaddr *)&address, sizeof address) == 0 ||
                                errno == EAGAIN);
    descriptor_close(&probe);
    return alive;
}

static bool has_lock(const struct listener *listener)
{
    return file_is_at(file_id_of(listener->lock), listener->lock_path);
}

/* Two daemons that start at once would otherwise each take the other's socket for a dead one's. A
 * daemon removes the lock's file as it ends, so the lock counts only if the file is still there. */
static bool take_lock(struct listener *listener, struct error *error)
{
    if (has_lock(listener))
        return true;
    descriptor_close(&listener->lock);
    listener->lock =
        open(listener->lock_path, O_RDONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    if (listener->lock < 0)
        return error_set(error, CODE_UNAVAILABLE, "cannot create %s: %m", listener->lock_path);
    if (flock(listener->lock, LOCK_EX | LOCK_NB) == 0 && has_lock(listener))
        return true;
    descriptor_close(&listener->lock);
    return error_set(error, CODE_BUSY, "another daemon holds %s, and does not listen",
                     listener->lock_path);
}

/* Under the lock, and when nobody listens at the path. */
static bool listen_anew(struct listener *listener, struct error *error)
{
    const char *path = listener->path;
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        return error_set(error, CODE_UNAVAILABLE, "%s exists, and is not a socket", path);
    unlink(path);

    struct sockaddr_un address = address_of(path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    /* The folder's permissions decide who reaches it. The umask is all threads', so it stays. */
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) != 0 ||
        chmod(path, 0666) != 0 || listen(fd, SOMAXCONN) != 0) {
        error_set(error, CODE_UNAVAILABLE, "cannot listen on %s: %m", path);
        descriptor_close(&fd);
        return false;
    }
    listener->fd = fd;
    listener->socket = file_id_at(path);
    return true;
}

static bool refuse_second(const struct listener *listener, struct error *error)
{
    return error_set(error, CODE_BUSY, "another daemon is already listening on %s", listener->path);
}

/* A service manager listens without the lock, and so may a daemon whose lock was removed. */
static bool take_place(struct listener *listener, struct error *error)
{
    for (int tries = 1; !take_lock(listener, error); tries++) {
        if (error->code == CODE_BUSY && is_listened_on(listener->path))
            return refuse_second(listener, error);
        if (error->code != CODE_BUSY || tries == LOCK_TRIES)
            return false;
        usleep(LOCK_PAUSE_US);
    }
    error->code = CODE_OK;
    return is_listened_on(listener->path) ? refuse_second(listener, error)
                                          : listen_anew(listener, error);
}

/* A launcher such as systemd-socket-activate listens and then becomes the daemon. No successor will
 * get that socket, so it must close as the daemon stops. */
static bool outlives_us(int fd)
{
    struct ucred maker;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &maker, &(socklen_t){sizeof maker}) == 0 &&
           maker.pid != getpid();
}

bool listener_open(struct listener *listener, const struct config *config, struct error *error)
{
    *listener = (struct listener){.fd = manager_socket(), .backlog = -1, .lock = -1};
    if (listener->fd >= 0) {
        if (outlives_us(listener->fd))
            listener->backlog = fcntl(listener->fd, F_DUPFD_CLOEXEC, 0);
        return true;
    }
    const char *path = config->socket;
    size_t most = sizeof(struct sockaddr_un){0}.sun_path - 1;
    if (strlen(path) > most)
        return error_set(error, CODE_BAD_REQUEST,
                         "the socket's path is too long: it has %zu bytes, and the most is %zu",
                         strlen(path), most);
    listener->path = path;
    listener->folder = dirname(arena_text(config->arena, bytes_of(path)));
    listener->lock_path = arena_printf(config->arena, "%s.lock", path);
    mkdir(listener->folder, 0755);
    stat(listener->folder, &listener->folder_was);
    if (!take_place(listener, error)) {
        listener_release(listener);
        return false;
    }
    const char *log_path = arena_printf(config->arena, "%s.log", path);
    if (config->private && file_is_at(file_id_of(STDERR_FILENO), log_path))
        listener->log_path = log_path;
    return true;
}

/* In /tmp, anyone could have made it anew. */
static bool has_folder(const struct listener *listener, struct error *error)
{
    struct stat status;
    mkdir(listener->folder, listener->folder_was.st_mode & ALLPERMS);
    if (stat(listener->folder, &status) != 0)
        return error_set(error, CODE_UNAVAILABLE, "cannot make %s: %m", listener->folder);
    return status.st_uid == listener->folder_was.st_uid || status.st_uid == geteuid() ||
           error_set(error, CODE_UNAVAILABLE, "%s is another user's now", listener->folder);
}

/* A client that found no daemon may have made the log anew, for one that then gave way to this. */
static void keep_up_log(const struct listener *listener)
{
    if (!listener->log_path || file_is_at(file_id_of(STDERR_FILENO), listener->log_path))
        return;
    int fd = open(listener->log_path,
                  O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    struct stat status;
    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid())
        dup2(fd, STDERR_FILENO);
    descriptor_close(&fd);
}

enum listener_news listener_keep_up(struct listener *listener)
{
    struct error error;
    if (file_is_at(listener->socket, listener->path)) {
        take_lock(listener, &error);
        keep_up_log(listener);
        return LISTENER_UNCHANGED;
    }
    bool locked = has_folder(listener, &error) && take_lock(listener, &error);
    if (is_listened_on(listener->path)) {
        log_line("another daemon listens on %s now", listener->path);
        return LISTENER_SUCCEEDED;
    }
    if (locked && listen_anew(listener, &error)) {
        keep_up_log(listener);
        log_warning("%s was removed, and has been made again", listener->path);
        listener->troubled = false;
        return LISTENER_RENEWED;
    }
    if (!listener->troubled)
        log_warning("%s was removed, and cannot be made again yet: %s", listener->path,
                    error.message);
    listener->troubled = true;
    return LISTENER_UNCHANGED;
}

void listener_release(struct listener *listener)
{
    if (!listener->path)
        return;
    if (file_is_at(listener->socket, listener->path))
        unlink(listener->path);
    if (has_lock(listener)) {
        /* Each Slurm job has a socket of its own name, so nobody would use this log again. */
        if (listener->log_path && getenv("SLURM_JOB_ID"))
            unlink(listener->log_path);
        unlink(listener->lock_path);
    }
    descriptor_close(&listener->lock);
}

bool listener_has_waiter(const struct listener *listener)
{
    struct pollfd backlog = {.fd = listener->backlog, .events = POLLIN};
    return poll(&backlog, 1, 0) == 1 && backlog.revents & POLLIN;
}
