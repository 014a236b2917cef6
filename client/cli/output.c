#include "client/cli/output.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/print.h"

static bool is_standard(const char *path)
{
    return strcmp(path, "-") == 0;
}

/* The dot, or the end if there is no extension. */
static const char *extension_of(const char *path)
{
    const char *base = basename(path), *dot = strrchr(base, '.');
    return dot && dot != base ? dot : base + strlen(base);
}

char *output_default_path(const char *input, const char *kind)
{
    const char *base = is_standard(input) ? "a" : basename(input);
    const char *extension = !kind || strcmp(kind, "relocatable") == 0 ? "cubin" : kind;
    return formatted("%.*s.%s", (int)(extension_of(base) - base), base, extension);
}

char *output_path_for_arch(const char *path, const char *arch)
{
    const char *extension = extension_of(path);
    int length = (int)strcspn(arch, "/"); /* the daemon does not get to choose the folder */
    return formatted("%.*s.%.*s%s", (int)(extension - path), path, length, arch, extension);
}

bool output_is_stream(const char *path)
{
    struct stat status;
    return is_standard(path) || (stat(path, &status) == 0 && !S_ISREG(status.st_mode));
}

bool output_overwrites(const char *path, const char *input)
{
    struct stat written, source;
    return !output_is_stream(path) && stat(path, &written) == 0 &&
           (is_standard(input) ? fstat(STDIN_FILENO, &source) : stat(input, &source)) == 0 &&
           written.st_dev == source.st_dev && written.st_ino == source.st_ino;
}

static bool write_all(int fd, struct bytes bytes)
{
    while (bytes.size) {
        ssize_t written = write(fd, bytes.data, bytes.size);
        if (written < 0 && errno != EINTR)
            return false;
        bytes = bytes_after(bytes, written > 0 ? (size_t)written : 0);
    }
    return true;
}

/* A network file system may report a full disk only on close(). */
static bool write_and_close(int fd, struct bytes bytes)
{
    bool written = fd >= 0 && write_all(fd, bytes);
    return fd >= 0 && close(fd) == 0 && written;
}

static bool replace(const char *path, struct bytes image)
{
    char *temporary = formatted("%.*s.cupj-XXXXXX", (int)(basename(path) - path), path);
    mode_t mask = umask(0);
    umask(mask);
    int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd >= 0)
        fchmod(fd, 0666 & ~mask);
    bool replaced = write_and_close(fd, image) && rename(temporary, path) == 0;
    if (!replaced)
        complain("cannot write %s: %m", path);
    if (!replaced && fd >= 0)
        unlink(temporary);
    free(temporary);
    return replaced;
}

bool output_write(const char *path, struct bytes image)
{
    if (is_standard(path))
        return write_all(STDOUT_FILENO, image) || complain("cannot write to standard output: %m");
    if (output_is_stream(path))
        return write_and_close(open(path, O_WRONLY | O_NOCTTY | O_CLOEXEC), image) ||
               complain("cannot write %s: %m", path);

    /* Signals wait, so that no temporary file is left. A link stays, and its target is replaced. */
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    char *target = realpath(path, NULL);
    bool replaced = replace(target ? target : path, image);
    free(target);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return replaced;
}
