#include "client/preload/tools/probe.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/text.h"

#define LOADER_CACHE "/etc/ld.so.cache"
#define LOADER_CACHE_MAGIC "glibc-ld.so.cache1.1"

word_list probe_prefixes = {
    "file:",    "program:", "kind:",     "times:",   "link:",    "real:",
    "listing:", "written:", "variable:", "library:", "command:", "temporary:",
    "scratch:", "locale:",  "stream:",   NULL};

/* The device and the inode stay, as they tell which paths lead to one file. */
static struct stamp stamp_by_content(const struct observation *observation)
{
    struct checksum checksum = checksum_of(buffer_bytes(&observation->content));
    return (struct stamp){STAMP_FILE,
                          TRUST_TENANT,
                          observation->stamp.device,
                          observation->stamp.inode,
                          observation->content.size,
                          (int64_t)checksum.high,
                          (int64_t)checksum.low};
}

void probe_restamp(struct observation *observation)
{
    if (observation->is_made)
        observation->stamp = stamp_by_content(observation);
}

static void make(struct observation *observation, const char *text)
{
    observation->is_made = true;
    buffer_add_text(&observation->content, text);
}

static void fail(const struct stamper *stamper, const char *name, struct observation *observation)
{
    observation->stamp = stamper_failure(stamper, name, errno);
}

/* A compiler drops a folder from its search if it is the same as another, so the stamp has what
 * tells them apart. */
static void look_at_kind(struct stamper *stamper, const char *name, bool with_times,
                         struct observation *observation)
{
    struct stat status;
    if (stat(name, &status) != 0) {
        fail(stamper, name, observation);
        return;
    }
    observation->stamp = (struct stamp){.device = status.st_dev, .inode = status.st_ino};
    make(observation, S_ISDIR(status.st_mode)   ? "folder "
                      : S_ISREG(status.st_mode) ? "file "
                                                : "other ");
    make(observation, access(name, R_OK) == 0 ? "r" : "");
    make(observation, access(name, X_OK) == 0 ? "x" : "");
    if (with_times && S_ISREG(status.st_mode))
        buffer_printf(&observation->content, " %lld %lld", (long long)status.st_size,
                      (long long)status.st_mtime);
}

static void take_stamp(struct stamper *stamper, const char *name, bool wants_content,
                       struct observation *observation)
{
    stamper->contents = wants_content ? &observation->content : NULL;
    observation->stamp = stamper_take(stamper, name);
    if (stamper->mode && !S_ISREG(stamper->mode))
        look_at_kind(stamper, name, false, observation);
}

/* The daemon forgets a stamp that holds for one connection when the process ends. One with a
 * checksum in it, it can keep, and to make that costs far less than to send the file. */
static void look_at_file(struct stamper *stamper, const char *name, bool wants_content,
                         struct observation *observation)
{
    take_stamp(stamper, name, wants_content, observation);
    if (observation->stamp.trust == TRUST_CONNECTION && !wants_content)
        take_stamp(stamper, name, true, observation);
    if (observation->stamp.trust == TRUST_CONNECTION)
        observation->stamp = stamp_by_content(observation);
}

static void look_at_program(struct stamper *stamper, const char *name, bool wants_content,
                            struct observation *observation)
{
    stamper->sums = true;
    take_stamp(stamper, name, wants_content, observation);
    stamper->sums = false;
    if (observation->stamp.kind == STAMP_FILE && !observation->is_made)
        observation->stamp.size = sizeof(struct checksum);
}

static const char *text_at(struct bytes cache, uint32_t offset)
{
    return offset < cache.size ? cache.data + offset : "";
}

/* Up to glibc 2.31, a table in an older format comes first. */
static void look_at_library(struct stamper *stamper, const char *name,
                            struct observation *observation)
{
    struct {
        char magic[sizeof LOADER_CACHE_MAGIC - 1];
        uint32_t count, unused[6];
    } header;
    struct {
        uint32_t flags, name, path, unused[3];
    } row;
    take_stamp(stamper, LOADER_CACHE, true, observation);
    const char *file = buffer_text(&observation->content);
    const char *start =
        memmem(file, observation->content.size, LOADER_CACHE_MAGIC, sizeof header.magic);
    if (!start)
        return;
    struct buffer whole = buffer_move(&observation->content);
    struct bytes cache = bytes_after(buffer_bytes(&whole), (size_t)(start - file));
    struct reader reader = {cache, false};
    reader_copy(&reader, &header, sizeof header);
    for (uint32_t i = 0; i < header.count && !reader.failed; i++) {
        reader_copy(&reader, &row, sizeof row);
        if (strcmp(text_at(cache, row.name), name) == 0)
            buffer_printf(&observation->content, "%x %s\n", row.flags, text_at(cache, row.path));
    }
    buffer_free(&whole);
    observation->stamp = (struct stamp){0};
    observation->is_made = true;
}

const char *probe_temporary_folder(void)
{
    const char *folder = secure_getenv("TMPDIR");
    return folder ? folder : "/tmp";
}

static void look_in_temporary_folder(struct stamper *stamper, const char *name,
                                     struct observation *observation)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", probe_temporary_folder(), name);
    look_at_kind(stamper, path, false, observation);
}

/* nvcc hands its temporary paths to a shell, and to fatbinary in a list. */
static void look_at_scratch(struct observation *observation)
{
    const char *name = probe_temporary_folder();
    char folder[PATH_MAX + 1];
    snprintf(folder, sizeof folder, "%s/", name);
    make(observation, access(folder, R_OK | W_OK | X_OK) == 0 ? "usable " : "unusable ");
    make(observation, strpbrk(name, WHITE_SPACE "\"#$&'()*,;<=>?[\\`{|") ? name : "");
}

/* Some shells act on ~ and % in $PATH. */
static void look_at_command(const char *name, struct observation *observation)
{
    const char *list = secure_getenv("PATH"), *home = secure_getenv("HOME");
    make(observation, list ? "" : "unset");
    for (bool more = list; more; list++) {
        int size = (int)strcspn(list, ":");
        char path[2 * PATH_MAX], real[PATH_MAX];
        struct stat status;
        int end = snprintf(path, PATH_MAX, "%.*s", size ? size : 1, size ? list : ".");
        if (strpbrk(path, "~%"))
            buffer_printf(&observation->content, "%s %s\n", path, home ? home : "");
        end = end < PATH_MAX ? end : 0;
        snprintf(path + end, PATH_MAX, "/%s", name);
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0) {
            path[end] = '\0';
            make(observation, realpath(path, real) ? real : path);
            observation->stamp = (struct stamp){.device = status.st_dev, .inode = status.st_ino};
            return;
        }
        more = *(list += size);
    }
}

static void look_at_locale(struct observation *observation)
{
    make(observation, "");
    for (char **variable = environ; variable && *variable; variable++) {
        const char *value = text_starts_with(*variable, "LC_") ? strchr(*variable, '=') : NULL;
        locale_t locale = value && value[1] ? newlocale(LC_ALL_MASK, value + 1, NULL) : NULL;
        if (locale)
            freelocale(locale);
        else if (value && value[1])
            buffer_add_string(&observation->content, *variable);
    }
}

bool probe_streams_are_one(void)
{
    struct stat out, err;
    return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 &&
           out.st_dev == err.st_dev && out.st_ino == err.st_ino;
}

static unsigned width_of(int fd)
{
    struct winsize size = {0};
    ioctl(fd, TIOCGWINSZ, &size);
    return size.ws_col;
}

/* For a terminal, compilers colour their messages. gcc also fits them to standard input's width. */
static void look_at_stream(const char *name, struct observation *observation)
{
    int fd = (int)strtol(name, NULL, 10);
    const char *terminal = secure_getenv("TERM");
    make(observation, !fd && probe_streams_are_one() ? "one" : "");
    if (fd && isatty(fd))
        buffer_printf(&observation->content, "%s %u %u", terminal ? terminal : "", width_of(fd),
                      width_of(STDIN_FILENO));
}

static void look_at_link(struct stamper *stamper, const char *name, struct observation *observation)
{
    char target[PATH_MAX];
    ssize_t size = readlink(name, target, sizeof target - 1);
    target[size > 0 ? size : 0] = '\0';
    if (size >= 0 || errno == EINVAL)
        make(observation, target);
    else
        fail(stamper, name, observation);
}

static void look_at_real(struct stamper *stamper, const char *name, struct observation *observation)
{
    char real[PATH_MAX];
    if (realpath(name, real))
        make(observation, real);
    else
        fail(stamper, name, observation);
}

static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static void look_at_listing(struct stamper *stamper, const char *name,
                            struct observation *observation)
{
    struct dirent **entries;
    int count = scandir(name, &entries, NULL, by_name);
    if (count < 0) {
        fail(stamper, name, observation);
        return;
    }
    for (int i = 0; i < count; i++) {
        make(observation, entries[i]->d_name);
        make(observation, "/");
        free(entries[i]);
    }
    free(entries);
}

void probe_look(struct stamper *stamper, enum probe probe, const char *name, bool wants_content,
                struct observation *observation)
{
    observation->stamp = (struct stamp){.kind = STAMP_ABSENT};
    observation->content.size = 0;
    observation->is_made = false;
    const char *value;
    switch (probe) {
    case PROBE_FILE:
        look_at_file(stamper, name, wants_content, observation);
        break;
    case PROBE_PROGRAM:
        look_at_program(stamper, name, wants_content, observation);
        break;
    case PROBE_LINK:
        look_at_link(stamper, name, observation);
        break;
    case PROBE_REAL:
        look_at_real(stamper, name, observation);
        break;
    case PROBE_LISTING:
        look_at_listing(stamper, name, observation);
        break;
    case PROBE_LIBRARY:
        look_at_library(stamper, name, observation);
        break;
    case PROBE_COMMAND:
        look_at_command(name, observation);
        break;
    case PROBE_LOCALE:
        look_at_locale(observation);
        break;
    case PROBE_SCRATCH:
        look_at_scratch(observation);
        break;
    case PROBE_TEMPORARY:
        look_in_temporary_folder(stamper, name, observation);
        break;
    case PROBE_STREAM:
        look_at_stream(name, observation);
        break;
    case PROBE_OWN:
        break;
    case PROBE_VARIABLE:
        if ((value = secure_getenv(name)))
            make(observation, value);
        break;
    default:
        look_at_kind(stamper, name, probe == PROBE_TIMES, observation);
    }
    probe_restamp(observation);
    if (observation->content.failed)
        error_set(stamper->error, CODE_UNAVAILABLE, "out of memory");
}
