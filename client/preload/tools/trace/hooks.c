/* The functions of libc's that the tracer defines. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "client/preload/tools/trace/held/pages.h"
#include "client/preload/tools/trace/held/view.h"
#include "client/preload/tools/trace/observe.h"
#include "client/preload/tools/trace/process.h"
#include "util/dynamic.h"

/* Defines a function that takes the place of libc's, whatever libc's headers make of its name. */
#define HOOK(type, name, ...)                                                                      \
    __attribute__((visibility("default"))) type hook_##name(__VA_ARGS__) __asm__(#name);           \
    static void *_Atomic next_##name;                                                              \
    type hook_##name(__VA_ARGS__)

/* The function that the hook hides. NULL if this libc has none. */
#define NEXT(name) ((__typeof__(hook_##name) *)hook_next(&next_##name, #name))

static inline void *hook_next(void *_Atomic *known, const char *name)
{
    if (!*known)
        *known = dlsym(RTLD_NEXT, name);
    return *known;
}

/* libc's calls by which a compiler learns of files, variables and the time, or changes a file. */

#define OPEN_HOOK(name, folder, arguments, ...)                                                    \
    HOOK(int, name, __VA_ARGS__)                                                                   \
    {                                                                                              \
        bool writes = (flags & O_ACCMODE) != O_RDONLY || flags & O_CREAT;                          \
        path = view_path(path, writes ? ACCESS_WRITE : ACCESS_READ);                               \
        observe_opening(folder, path, writes);                                                     \
        int fd = NEXT(name) arguments;                                                             \
        observe_opened(path, writes, fd);                                                          \
        return fd;                                                                                 \
    }

#define STREAM_HOOK(name, old, arguments, ...)                                                     \
    HOOK(FILE *, name, __VA_ARGS__)                                                                \
    {                                                                                              \
        bool writes = strpbrk(mode, "wa+");                                                        \
        FILE *stream = (old) ? NULL : view_stream(path);                                           \
        if (stream)                                                                                \
            return stream;                                                                         \
        path = view_path(path, writes ? ACCESS_WRITE : ACCESS_READ);                               \
        observe_stream(old);                                                                       \
        observe_opening(AT_FDCWD, path, writes);                                                   \
        stream = NEXT(name) arguments;                                                             \
        observe_opened(path, writes, stream ? fileno(stream) : -1);                                \
        return stream;                                                                             \
    }

/* glibc has the names with an x up to 2.32, and the others from 2.33. */
#define STATUS_HOOK(name, folder, flags, arguments, ...)                                           \
    HOOK(int, name, __VA_ARGS__)                                                                   \
    {                                                                                              \
        path = view_path(path, ACCESS_STATUS);                                                     \
        observe_status(folder, path, !((flags)&AT_SYMLINK_NOFOLLOW));                              \
        return NEXT(name) ? NEXT(name) arguments                                                   \
                          : (int)syscall(SYS_newfstatat, folder, path, status, flags);             \
    }

#define PLAIN_HOOK(type, name, observation, arguments, ...)                                        \
    HOOK(type, name, __VA_ARGS__)                                                                  \
    {                                                                                              \
        observation;                                                                               \
        return NEXT(name) arguments;                                                               \
    }

#define MAKE_HOOK(name, arguments, ...)                                                            \
    HOOK(int, name, __VA_ARGS__)                                                                   \
    {                                                                                              \
        int fd = NEXT(name) arguments;                                                             \
        observe_made(path, fd);                                                                    \
        return fd;                                                                                 \
    }

/* ptxas and nvcc exit with 0 though a write has failed. A result that is not `expected` is one. */
#define WRITE_HOOK(type, name, expected, arguments, ...)                                           \
    HOOK(type, name, __VA_ARGS__)                                                                  \
    {                                                                                              \
        type result = NEXT(name) arguments;                                                        \
        if (result != (type)(expected))                                                            \
            observe_refusal(FAILED_WRITE);                                                         \
        return result;                                                                             \
    }

static size_t size_of(const struct iovec *parts, int count)
{
    size_t size = 0;
    while (count > 0)
        size += parts[--count].iov_len;
    return size;
}

/* A stream's own writes pass no hook, but it remembers a failure until it is closed or cleared. */
static void observe_stream(FILE *stream)
{
    if (stream && ferror(stream))
        observe_refusal(FAILED_WRITE);
}

static void observe_clock(void)
{
    if (process_habit() == HABIT_PREPROCESS)
        observe_refusal("it uses __DATE__, __TIME__ or __TIMESTAMP__");
}

#define HERE AT_FDCWD
#define LINK AT_SYMLINK_NOFOLLOW
#define PATH const char *path

/* clang-format off */
OPEN_HOOK(open, HERE, (path, flags, mode), PATH, int flags, mode_t mode)
OPEN_HOOK(open64, HERE, (path, flags, mode), PATH, int flags, mode_t mode)
OPEN_HOOK(__open_2, HERE, (path, flags), PATH, int flags)
OPEN_HOOK(__open64_2, HERE, (path, flags), PATH, int flags)
OPEN_HOOK(openat, at, (at, path, flags, mode), int at, PATH, int flags, mode_t mode)
OPEN_HOOK(openat64, at, (at, path, flags, mode), int at, PATH, int flags, mode_t mode)
STREAM_HOOK(fopen, NULL, (path, mode), PATH, const char *mode)
STREAM_HOOK(fopen64, NULL, (path, mode), PATH, const char *mode)
STREAM_HOOK(freopen, old, (path, mode, old), PATH, const char *mode, FILE *old)
STREAM_HOOK(freopen64, old, (path, mode, old), PATH, const char *mode, FILE *old)
MAKE_HOOK(mkstemp, (path), char *path)
MAKE_HOOK(mkstemp64, (path), char *path)
MAKE_HOOK(mkstemps, (path, suffix), char *path, int suffix)
MAKE_HOOK(mkstemps64, (path, suffix), char *path, int suffix)

#define DATA int fd, const void *data, size_t size
WRITE_HOOK(ssize_t, write, size, (fd, data, size), DATA)
WRITE_HOOK(ssize_t, pwrite, size, (fd, data, size, at), DATA, off_t at)
WRITE_HOOK(ssize_t, pwrite64, size, (fd, data, size, at), DATA, off_t at)
WRITE_HOOK(ssize_t, writev, size_of(parts, count), (fd, parts, count),
           int fd, const struct iovec *parts, int count)
WRITE_HOOK(int, ftruncate, 0, (fd, size), int fd, off_t size)
WRITE_HOOK(int, ftruncate64, 0, (fd, size), int fd, off_t size)
PLAIN_HOOK(ssize_t, read, view_reading(room, size), (fd, room, size), int fd, void *room, size_t size)
PLAIN_HOOK(int, clearerr, observe_stream(stream), (stream), FILE *stream)
PLAIN_HOOK(int, rewind, (fflush(stream), observe_stream(stream)), (stream), FILE *stream)

STATUS_HOOK(stat, HERE, 0, (path, status), PATH, void *status)
STATUS_HOOK(stat64, HERE, 0, (path, status), PATH, void *status)
STATUS_HOOK(lstat, HERE, LINK, (path, status), PATH, void *status)
STATUS_HOOK(lstat64, HERE, LINK, (path, status), PATH, void *status)
STATUS_HOOK(fstatat, at, flags, (at, path, status, flags), int at, PATH, void *status, int flags)
STATUS_HOOK(fstatat64, at, flags, (at, path, status, flags), int at, PATH, void *status, int flags)
STATUS_HOOK(__xstat, HERE, 0, (form, path, status), int form, PATH, void *status)
STATUS_HOOK(__xstat64, HERE, 0, (form, path, status), int form, PATH, void *status)
STATUS_HOOK(__lxstat, HERE, LINK, (form, path, status), int form, PATH, void *status)
STATUS_HOOK(__lxstat64, HERE, LINK, (form, path, status), int form, PATH, void *status)
STATUS_HOOK(__fxstatat, at, flags, (form, at, path, status, flags),
            int form, int at, PATH, void *status, int flags)

PLAIN_HOOK(int, access, observe(PROBE_KIND, HERE, path), (path, mode), PATH, int mode)
PLAIN_HOOK(int, eaccess, observe(PROBE_KIND, HERE, path), (path, mode), PATH, int mode)
PLAIN_HOOK(int, faccessat, observe(PROBE_KIND, at, path), (at, path, mode, flags),
           int at, PATH, int mode, int flags)
PLAIN_HOOK(DIR *, opendir, observe(PROBE_LISTING, HERE, path), (path), PATH)
PLAIN_HOOK(char *, __realpath_chk, observe_real_path(path), (path, real, size),
           PATH, char *real, size_t size)

PLAIN_HOOK(int, unlink, observe_change(HERE, path), (path), PATH)
PLAIN_HOOK(int, remove, observe_change(HERE, path), (path), PATH)
PLAIN_HOOK(int, mkdir, observe_change(HERE, path), (path, mode), PATH, mode_t mode)
PLAIN_HOOK(int, rename, (observe_change(HERE, old), observe_change(HERE, path)), (old, path),
           const char *old, PATH)
PLAIN_HOOK(int, chdir, observe_refusal("it changes its folder"), (path), PATH)

PLAIN_HOOK(struct tm *, localtime, observe_clock(), (time), const time_t *time)
PLAIN_HOOK(struct tm *, localtime_r, observe_clock(), (time, fields),
           const time_t *time, struct tm *fields)
/* clang-format on */

/* A network file system reports a failed write only now. */
static int observe_closed(int failure)
{
    if (failure && errno != EBADF)
        observe_refusal(FAILED_WRITE);
    return failure;
}

HOOK(int, close, int fd)
{
    observe_closing(fd, NULL);
    return observe_closed(NEXT(close)(fd));
}

HOOK(int, fclose, FILE *stream)
{
    observe_closing(fileno(stream), stream);
    observe_stream(stream);
    return observe_closed(NEXT(fclose)(stream));
}

/* jemalloc calls this under its lock, and dlsym() allocates up to glibc 2.33. */
HOOK(ssize_t, readlink, const char *path, char *target, size_t size)
{
    (void)next_readlink;
    observe(PROBE_LINK, AT_FDCWD, path);
    return readlinkat(AT_FDCWD, path, target, size);
}

/* So does this. */
HOOK(void *, mmap, void *place, size_t size, int access, int flags, int fd, off_t offset)
{
    if (!next_mmap)
        next_mmap = dynamic_next("mmap");
    void *start = NEXT(mmap)(place, size, access, flags, fd, offset);
    pages_mapped(start, size, flags);
    return start;
}

HOOK(char *, getcwd, char *room, size_t size)
{
    const char *made_up = view_cwd();
    if (!made_up || (room && size <= strlen(made_up)))
        return NEXT(getcwd)(room, size);
    return room ? memcpy(room, made_up, strlen(made_up) + 1) : strdup(made_up);
}

/* dlsym() may give the oldest realpath(), which takes no NULL. */
HOOK(char *, realpath, const char *path, char *real)
{
    char found[PATH_MAX];
    observe_real_path(path);
    if (real)
        return NEXT(realpath)(path, real);
    return NEXT(realpath)(path, found) ? strdup(found) : NULL;
}

/* An allocator may ask under its lock, so dlsym() is left for musl, where it allocates nothing. */
static char *next_value(void *_Atomic *next, const char *function, const char *name)
{
    observe_variable(name);
    if (!*next)
        *next = dynamic_next(function);
    return ((char *(*)(const char *))hook_next(next, function))(name);
}

HOOK(char *, getenv, const char *name)
{
    return next_value(&next_getenv, "getenv", name);
}

HOOK(char *, secure_getenv, const char *name)
{
    return next_value(&next_secure_getenv, "secure_getenv", name);
}

/* libc's calls that start a program. gcc and the shells make them in the child of vfork(). */

#define SHELL "/bin/sh"

/* `times` is 1 before the call, and -1 after one that started nothing. */
static void expect(const char *path, int times)
{
    observe(PROBE_PROGRAM, AT_FDCWD, path);
    observe(PROBE_KIND, AT_FDCWD, path);
    struct notes *notes = process_enter();
    if (notes) {
        notes->untraced += (uint64_t)times * notes_token(path);
        process_leave();
    }
}

/* Where libc will find `file`. Each place that it tries is noted by the hook of access(). */
static const char *search(const char *file, char path[PATH_MAX])
{
    if (strchr(file, '/'))
        return file;
    for (const char *list = getenv("PATH"); list;) {
        int size = (int)strcspn(list, ":");
        snprintf(path, PATH_MAX, "%.*s%s%s", size, list, size ? "/" : "", file);
        if (access(path, X_OK) == 0)
            return path;
        list = list[size] ? list + size + 1 : NULL;
    }
    return file;
}

/* Each of these gives 0 if it returns having started the program. */
#define EXEC_HOOK(name, is_searched, arguments, ...)                                               \
    HOOK(int, name, __VA_ARGS__)                                                                   \
    {                                                                                              \
        char found[PATH_MAX];                                                                      \
        const char *path = (is_searched) ? search(file, found) : file;                             \
        expect(path, 1);                                                                           \
        int failure = NEXT(name) arguments;                                                        \
        if (failure)                                                                               \
            expect(path, -1);                                                                      \
        return failure;                                                                            \
    }

#define SEARCHED true
#define AS_GIVEN false

/* clang-format off */
EXEC_HOOK(execv, AS_GIVEN, (file, words), const char *file, char **words)
EXEC_HOOK(execvp, SEARCHED, (file, words), const char *file, char **words)
EXEC_HOOK(execve, AS_GIVEN, (file, words, variables),
          const char *file, char **words, char **variables)
EXEC_HOOK(posix_spawn, AS_GIVEN, (pid, file, actions, settings, words, variables),
          pid_t *pid, const char *file, void *actions, void *settings, char **words, char **variables)
EXEC_HOOK(posix_spawnp, SEARCHED, (pid, file, actions, settings, words, variables),
          pid_t *pid, const char *file, void *actions, void *settings, char **words, char **variables)
/* clang-format on */

HOOK(int, system, const char *command)
{
    expect(SHELL, 1);
    return NEXT(system)(command);
}

HOOK(FILE *, popen, const char *command, const char *mode)
{
    expect(SHELL, 1);
    return NEXT(popen)(command, mode);
}

/* No destructor runs after this. */
HOOK(void, _exit, int status)
{
    (void)next__exit;
    process_end(false);
    _Exit(status);
}
