#include "client/cli/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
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

char *output_path_beside(const char *path, const char *name)
{
    return formatted("%.*s%s", (int)(basename(path) - path), path, name);
}

char *output_path_with_extension(const char *path, const char *extension)
{
    return formatted("%.*s.%s", (int)(extension_of(path) - path), path, extension);
}

char *output_default_path(const char *input, const char *kind)
{
    const char *base = is_standard(input) ? "a" : basename(input);
    const char *extension = !kind || strcmp(kind, "relocatable") == 0 ? "cubin" : kind;
    return output_path_with_extension(base, extension);
}

char *output_path_for_arch(const char *path, const char *arch)
{
    const char *extension = extension_of(path);
    int length = (int)strcspn(arch, "/"); /* the daemon does not get to choose the folder */
    return formatted("%.*s.%.*s%s", (int)(extension - path), path, length, arch, extension);
}

/* It may lead to a regular file, as after `>> log`, which is not ours to replace. */
static bool names_descriptor(const char *path)
{
    return strcmp(path, "/dev/stdout") == 0 || strcmp(path, "/dev/stderr") == 0 ||
           text_starts_with(path, "/dev/fd/") || text_starts_with(path, "/proc/self/fd/");
}

bool output_is_stream(const char *path)
{
    struct stat status;
    return is_standard(path) || names_descriptor(path) ||
           (stat(path, &status) == 0 && !S_ISREG(status.st_mode));
}

bool output_overwrites(const char *path, const char *input)
{
    struct stat written, source;
    return !output_is_stream(path) && stat(path, &written) == 0 &&
           (is_standard(input) ? fstat(STDIN_FILENO, &source) : stat(input, &source)) == 0 &&
           written.st_dev == source.st_dev && written.st_ino == source.st_ino;
}

static bool is_same_file(const char *path, const char *other)
{
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

char *output_target(const char *path)
{
    char *target = needed(strdup(path)), link[PATH_MAX];
    ssize_t size;
    /* The kernel refuses a loop, and another user's link in a folder like /tmp. */
    while ((access(target, F_OK) == 0 || errno == ENOENT) &&
           (size = readlink(target, link, sizeof link - 1)) > 0) {
        link[size] = 0;
        char *next = output_path_beside(*link == '/' ? "" : target, link);
        free(target);
        target = next;
    }
    char *folder = output_path_beside(target, ".");
    /* The way from the root to the current folder may be closed to this user. */
    if (realpath(folder, link) && is_same_file(folder, link)) {
        char *whole = formatted("%s/%s", link[1] ? link : "", basename(target));
        free(target);
        target = whole;
    }
    free(folder);
    return target;
}

/* Whether two paths name one output, which need not be there yet. */
static bool output_is_same(const char *path, const char *other)
{
    char *folder = output_path_beside(path, "."), *other_folder = output_path_beside(other, ".");
    bool same = strcmp(basename(path), basename(other)) == 0 && is_same_file(folder, other_folder);
    free(folder);
    free(other_folder);
    return same || is_same_file(path, other);
}

/* A network file system may report a full disk only on close(). */
static bool write_and_close(int fd, struct bytes bytes)
{
    bool written = fd >= 0 && bytes_write(fd, bytes);
    return fd >= 0 && close(fd) == 0 && written;
}

static bool write_stream(const struct output *output)
{
    if (!is_standard(output->path))
        return write_and_close(open(output->path, O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC),
                               output->content) ||
               complain("cannot write %s: %m", output->path);
    if (isatty(STDOUT_FILENO)) {
        print(stdout, "%.*s", (int)output->content.size, output->content.data);
        return true;
    }
    return bytes_write(STDOUT_FILENO, output->content) ||
           complain("cannot write to standard output: %m");
}

int draft_open(struct draft *draft, const char *path)
{
    draft->target = output_target(path);
    draft->path = output_path_beside(draft->target, ".cupj-XXXXXX");
    mode_t mask = umask(0);
    umask(mask);
    int fd = mkostemp(draft->path, O_CLOEXEC);
    draft->exists = fd >= 0;
    if (draft->exists)
        fchmod(fd, 0666 & ~mask);
    return fd;
}

static bool copy_acl(const char *path, int fd)
{
    static const char name[] = "system.posix_acl_access";
    char acl[XATTR_SIZE_MAX];
    fremovexattr(fd, name); /* the folder's default */
    ssize_t size = getxattr(path, name, acl, sizeof acl);
    return size <= 0 || fsetxattr(fd, name, acl, (size_t)size, 0) == 0;
}

void draft_keep_permissions(const struct draft *draft, int fd)
{
    struct stat old;
    if (stat(draft->target, &old) != 0)
        return;
    mode_t mode = old.st_mode & ACCESSPERMS;
    bool has_group = fchown(fd, (uid_t)-1, old.st_gid) == 0;
    if (!copy_acl(draft->target, fd) || !has_group)
        mode &= S_IRWXU | S_IRWXO | (mode & S_IRWXO) << 3;
    fchmod(fd, mode);
    (void)!fchown(fd, old.st_uid, (gid_t)-1); /* only root may give a file away */
}

static bool draft_write(struct draft *draft, const struct output *output)
{
    return write_and_close(draft_open(draft, output->path), output->content) ||
           complain("cannot write %s: %m", draft->target);
}

bool draft_publish(struct draft *draft)
{
    if (draft->exists && rename(draft->path, draft->target) != 0)
        return complain("cannot write %s: %m", draft->target);
    draft->exists = false;
    return true;
}

void draft_free(struct draft *draft)
{
    if (draft->exists)
        unlink(draft->path);
    free(draft->path);
    free(draft->target);
}

static bool replace_files(const struct output *outputs, size_t count)
{
    struct draft *drafts = needed(calloc(count + 1, sizeof *drafts));
    bool replaced = true;
    for (size_t i = 0; i < count && replaced; i++)
        replaced = output_is_stream(outputs[i].path) || draft_write(&drafts[i], &outputs[i]);
    for (size_t i = 0; i < count; i++) {
        replaced = replaced && draft_publish(&drafts[i]);
        draft_free(&drafts[i]);
    }
    free(drafts);
    return replaced;
}

bool output_write(const struct output *outputs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (output_is_stream(outputs[i].path) && !write_stream(&outputs[i]))
            return false;

    /* Signals wait, so that no draft is left, and no new file beside an old one. */
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    bool replaced = replace_files(outputs, count);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return replaced;
}

void path_list_add(struct path_list *list, const char *path)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], path) == 0)
            return;
    list->items = needed(reallocarray(list->items, list->count + 1, sizeof *list->items));
    list->items[list->count++] = path;
}

static bool spares(const char *path, const struct path_list *files)
{
    if (output_is_stream(path))
        return true;
    for (size_t i = 0; i < files->count; i++)
        if (output_is_same(path, files->items[i]))
            return complain("the dependency file would overwrite %s; choose another name with -MF",
                            files->items[i]);
    return true;
}

/* make would end the rule at these, or run the rest of the name as a command. */
static bool can_be_named(const struct path_list *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        if (strpbrk(path, "\n\r;|") || path[strlen(path) - 1] == '\\')
            return complain("a dependency file cannot name %s: make has no way to quote a line "
                            "end, ; or |, or a final backslash",
                            path);
    }
    return true;
}

/* A backslash stands for itself, except in a row of them before a character that is quoted. */
static void add_quoted(struct buffer *text, const char *path)
{
    size_t backslashes = 0;
    for (const char *c = path; *c; c++) {
        if (*c == '$')
            buffer_add_char(text, '$');
        else if (strchr(" \t#:", *c))
            for (size_t i = 0; i <= backslashes; i++)
                buffer_add_char(text, '\\');
        buffer_add_char(text, *c);
        backslashes = *c == '\\' ? backslashes + 1 : 0;
    }
}

bool depfile_format(const char *path, const struct path_list *targets,
                    const struct path_list *files, struct buffer *text)
{
    if (!spares(path, targets) || !spares(path, files) || !can_be_named(targets) ||
        !can_be_named(files))
        return false;
    for (size_t i = 0; i < targets->count; i++) {
        add_quoted(text, targets->items[i]);
        buffer_add_char(text, i + 1 < targets->count ? ' ' : ':');
    }
    for (size_t i = 0; i < files->count; i++) {
        buffer_add_text(text, " \\\n ");
        add_quoted(text, files->items[i]);
    }
    buffer_add_char(text, '\n');

    /* With an empty rule, make takes a file that is gone for one that has changed. */
    for (size_t i = 0; i < files->count; i++) {
        add_quoted(text, files->items[i]);
        buffer_add_text(text, ":\n");
    }
    if (text->failed)
        needed(NULL);
    return true;
}
