#include "client/lib/serve.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "client/base/filesystem.h"
#include "proto/stamp.h"
#include "proto/writer.h"

#define SECOND_NS 1000000000

#define KNOWN_DEVICES 16
/* With fewer bytes of paths than this, opening their common folder does not pay. */
#define MANY_PATHS_BYTES 2048

/* For the paths that the daemon only guesses at: of one file, and of the whole answer. */
#define GUESSED_FILE_BYTES MIB
#define GUESSED_BYTES (16 * MIB)

struct server {
    int folder;
    int64_t now_ns;          /* from before any stat(), so that no file seems older than it is */
    struct buffer *contents; /* NULL if only stamps are wanted */
    struct {
        dev_t device;
        bool remote;
    } known[KNOWN_DEVICES];
    size_t known_count;
    bool tells_folders; /* if a path ends in a slash */
    bool is_guess; /* the path in hand; the daemon asks again if it needs one that is passed over */
    struct error *error; /* set once this process, and not a file, is at fault */
};

/* Wraps for a time centuries away, which then still tells one stamp from another. */
static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * SECOND_NS + (uint64_t)time.tv_nsec);
}

static bool is_remote(struct server *server, const char *path, dev_t device)
{
    for (size_t i = 0; i < server->known_count; i++)
        if (server->known[i].device == device)
            return server->known[i].remote;
    bool remote = filesystem_is_remote(server->folder, path);
    if (server->known_count < KNOWN_DEVICES) {
        server->known[server->known_count].device = device;
        server->known[server->known_count++].remote = remote;
    }
    return remote;
}

static struct stamp stamp_of(const struct server *server, const struct stat *status, bool remote)
{
    if (!S_ISREG(status->st_mode))
        return (struct stamp){.kind = STAMP_ABSENT};
    bool whole_seconds = status->st_ctim.tv_nsec == 0;
    int64_t settled_ns = server->now_ns - file_youth_ns(status, remote);
    struct stamp stamp = {
        .kind = status->st_size > LIMIT_FILE_BYTES ? STAMP_TOO_LARGE : STAMP_FILE,
        .trust = whole_seconds ? TRUST_CONNECTION : TRUST_USER,
        .device = status->st_dev,
        .inode = status->st_ino,
        .size = (uint64_t)status->st_size,
        .mtime_ns = nanoseconds(status->st_mtim),
        .ctime_ns = nanoseconds(status->st_ctim),
    };
    if (stamp.ctime_ns > settled_ns)
        stamp.trust = TRUST_NONE;
    return stamp;
}

/* With no descriptor or memory left, the compiler must not be told that a file is unreadable. */
static struct stamp stamp_of_failure(const struct server *server, const char *path, int cause)
{
    if (cause == ENOENT || cause == ENOTDIR || cause == ELOOP || cause == ENAMETOOLONG)
        return (struct stamp){.kind = STAMP_ABSENT};
    if (cause != EACCES && cause != EPERM && !server->is_guess)
        error_set(server->error, CODE_UNAVAILABLE, "cannot read %s for the daemon: %s", path,
                  strerror(cause));
    return (struct stamp){.kind = STAMP_UNREADABLE};
}

/* Appends the file to the contents, and corrects its stamp to what was read. */
static void read_contents(struct server *server, const char *path, int fd, bool remote,
                          struct stamp *stamp)
{
    struct buffer *contents = server->contents;
    size_t start = contents->size;
    /* One file past the limit goes, so that the daemon can name the limit. */
    if (start > LIMIT_SERVED_BYTES ||
        (server->is_guess && (stamp->size > GUESSED_FILE_BYTES || start > GUESSED_BYTES))) {
        *stamp = (struct stamp){.kind = STAMP_TOO_LARGE};
        return;
    }
    struct stat status;
    if (!buffer_read(contents, fd, LIMIT_FILE_BYTES) || fstat(fd, &status) != 0) {
        *stamp = errno == EFBIG ? (struct stamp){.kind = STAMP_TOO_LARGE}
                                : stamp_of_failure(server, path, errno);
        contents->size = start;
        return;
    }
    struct stamp after = stamp_of(server, &status, remote);
    stamp->size = contents->size - start;
    if (memcmp(stamp, &after, sizeof after) != 0)
        stamp->trust = TRUST_NONE;
}

static struct stamp serve_opened(struct server *server, const char *path, bool remote)
{
    /* It may have become a FIFO or a terminal since the stat(). */
    int fd = openat(server->folder, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return stamp_of_failure(server, path, errno);
    struct stat status;
    struct stamp stamp = fstat(fd, &status) == 0 ? stamp_of(server, &status, remote)
                                                 : stamp_of_failure(server, path, errno);
    if (stamp.kind == STAMP_FILE && server->contents)
        read_contents(server, path, fd, remote, &stamp);
    close(fd);
    return stamp;
}

static struct stamp serve_path(struct server *server, const char *path)
{
    struct stat status;
    /* A compiler passes over a folder that it cannot search, as it does over one that is missing.
     */
    if (fstatat(server->folder, path, &status, 0) != 0)
        return stamp_of_failure(server, path, errno == EACCES || errno == EBADF ? ENOENT : errno);
    if (server->tells_folders && !*basename(path))
        return (struct stamp){STAMP_FILE, TRUST_USER, status.st_dev, status.st_ino, .size = 0};
    if (!S_ISREG(status.st_mode))
        return (struct stamp){.kind = STAMP_ABSENT};
    /* A network file system answers stat() from its cache, and asks its server only on open(). */
    bool remote = is_remote(server, path, status.st_dev);
    if (remote || server->contents)
        return serve_opened(server, path, remote);
    return stamp_of(server, &status, remote);
}

/* The current folder is not opened by name: its parents may be closed to us. If it is gone, -1
 * makes every relative path absent. */
static int open_folder(const struct server *server, const char *cwd)
{
    char current[PATH_MAX];
    if (!cwd || (folder_current(current) && strcmp(current, cwd) == 0))
        return AT_FDCWD;
    int folder = open(cwd, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        stamp_of_failure(server, cwd, errno);
    return folder;
}

static const char *path_around(struct bytes paths, size_t offset)
{
    const char *nul = memrchr(paths.data, '\0', offset);
    return nul ? nul + 1 : paths.data;
}

/* A folder, with its slash, that most of the paths are likely to start with; perhaps empty. */
static struct bytes common_folder(struct bytes paths)
{
    enum {
        SAMPLES = 6
    };
    struct bytes common =
        bytes_of(paths.size < MANY_PATHS_BYTES ? "" : path_around(paths, paths.size / 2));
    for (size_t i = 1; i < SAMPLES && common.size; i++) {
        const char *other = path_around(paths, paths.size / SAMPLES * i);
        while (common.size && (common.data[common.size - 1] != '/' ||
                               strncmp(common.data, other, common.size) != 0))
            common.size--;
    }
    return common;
}

/* Most of a stat() is the walk to the file, and headers lie deep. So their common folder is walked
 * once. */
static void serve_paths(const struct message *ask, struct bytes paths, const char *cwd,
                        struct buffer *stamps, struct buffer *contents, struct error *error)
{
    uint64_t needed = UINT64_MAX;
    json_whole(json_member(ask->json, "needed"), &needed);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct server server = {.now_ns = nanoseconds(now),
                            .contents = contents,
                            .tells_folders = cJSON_IsTrue(json_member(ask->json, "folders")),
                            .error = error};
    struct bytes common = common_folder(paths);
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%.*s", (int)common.size, common.data);
    int current = open_folder(&server, cwd);
    int shortcut = common.size && common.size < sizeof name
                       ? openat(current, name, O_PATH | O_DIRECTORY | O_CLOEXEC)
                       : -1;

    for (; paths.size; paths = bytes_after(paths, strlen(paths.data) + 1)) {
        bool below = shortcut >= 0 && strncmp(paths.data, name, common.size) == 0 &&
                     paths.data[common.size] && paths.data[common.size] != '/';
        server.is_guess = stamps->size / sizeof(struct stamp) >= needed;
        server.folder = below ? shortcut : current;
        struct stamp stamp = serve_path(&server, paths.data + (below ? common.size : 0));
        buffer_add(stamps, &stamp, sizeof stamp);
    }
    if (shortcut >= 0)
        close(shortcut);
    if (current >= 0)
        close(current);
}

bool serve_ask(const struct message *ask, const char *cwd, struct buffer *answer,
               struct error *error)
{
    uint64_t number;
    struct bytes paths;
    if (!json_whole(json_member(ask->json, "ask"), &number) ||
        !message_raw_blob(ask, json_member(ask->json, "paths"), &paths) ||
        (paths.size && paths.data[paths.size - 1] != '\0'))
        return error_nonsense(error, "a malformed ask");
    bool wants_contents = strcmp(json_text(ask->json, "want"), "contents") == 0;
    struct buffer stamps = {0}, contents = {0};
    struct error failure;
    failure.code = CODE_OK;
    serve_paths(ask, paths, cwd, &stamps, wants_contents ? &contents : NULL, &failure);
    if (failure.code != CODE_OK) {
        buffer_free(&stamps);
        buffer_free(&contents);
        *error = failure;
        return false;
    }

    struct writer writer = {0};
    writer_open(&writer, NULL, '{');
    writer_text(&writer, "op", "answer");
    writer_number(&writer, "ask", number);
    writer_blob(&writer, "stamps", buffer_bytes(&stamps));
    if (wants_contents)
        writer_blob(&writer, "contents", buffer_bytes(&contents));
    *answer = writer_finish(&writer);
    answer->failed |= stamps.failed || contents.failed;
    buffer_free(&stamps);
    buffer_free(&contents);
    return true;
}
