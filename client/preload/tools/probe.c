#include "client/preload/tools/probe.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOADER_CACHE "/etc/ld.so.cache"
#define LOADER_CACHE_MAGIC "glibc-ld.so.cache1.1"

word_list probe_prefixes = {
    "file:",    "program:",  "kind:",    "times:",     "link:",   "real:", "listing:",
    "written:", "variable:", "library:", "temporary:", "stream:", NULL};

/* The device and the inode stay, as they tell which paths lead to one file. */
static struct stamp stamp_by_content(const struct sight *sight)
{
    struct checksum checksum = checksum_of(buffer_bytes(&sight->content));
    return (struct stamp){STAMP_FILE,           TRUST_TENANT,        sight->stamp.device,
                          sight->stamp.inode,   sight->content.size, (int64_t)checksum.high,
                          (int64_t)checksum.low};
}

void probe_restamp(struct sight *sight)
{
    if (sight->is_made)
        sight->stamp = stamp_by_content(sight);
}

static void make(struct sight *sight, const char *text)
{
    sight->is_made = true;
    buffer_add_text(&sight->content, text);
}

static void fail(const struct stamper *stamper, const char *name, struct sight *sight)
{
    sight->stamp = stamper_failure(stamper, name, errno);
}

/* A compiler drops a folder from its search if it is the same as another, so the stamp has what
 * tells them apart. */
static void look_at_kind(struct stamper *stamper, const char *name, bool with_times,
                         struct sight *sight)
{
    struct stat status;
    if (stat(name, &status) != 0) {
        fail(stamper, name, sight);
        return;
    }
    sight->stamp = (struct stamp){.device = status.st_dev, .inode = status.st_ino};
    make(sight, S_ISDIR(status.st_mode) ? "folder " : S_ISREG(status.st_mode) ? "file " : "other ");
    make(sight, access(name, R_OK) == 0 ? "r" : "");
    make(sight, access(name, X_OK) == 0 ? "x" : "");
    if (with_times && S_ISREG(status.st_mode))
        buffer_printf(&sight->content, " %lld %lld", (long long)status.st_size,
                      (long long)status.st_mtime);
}

static void take_stamp(struct stamper *stamper, const char *name, bool wants_content,
                       struct sight *sight)
{
    stamper->contents = wants_content ? &sight->content : NULL;
    sight->stamp = stamper_take(stamper, name);
    if (stamper->mode && !S_ISREG(stamper->mode))
        look_at_kind(stamper, name, false, sight);
}

/* The daemon forgets a stamp that holds for one connection when the process ends. One with a
 * checksum in it, it can keep, and to make that costs far less than to send the file. */
static void look_at_file(struct stamper *stamper, const char *name, bool wants_content,
                         struct sight *sight)
{
    take_stamp(stamper, name, wants_content, sight);
    if (sight->stamp.trust == TRUST_CONNECTION && !wants_content)
        take_stamp(stamper, name, true, sight);
    if (sight->stamp.trust == TRUST_CONNECTION)
        sight->stamp = stamp_by_content(sight);
}

static void look_at_program(struct stamper *stamper, const char *name, bool wants_content,
                            struct sight *sight)
{
    stamper->sums = true;
    take_stamp(stamper, name, wants_content, sight);
    stamper->sums = false;
    if (sight->stamp.kind == STAMP_FILE && !sight->is_made)
        sight->stamp.size = sizeof(struct checksum);
}

static const char *text_at(struct bytes cache, uint32_t offset)
{
    return offset < cache.size ? cache.data + offset : "";
}

/* Up to glibc 2.31, a table in an older format comes first. */
static void look_at_library(struct stamper *stamper, const char *name, struct sight *sight)
{
    struct {
        char magic[sizeof LOADER_CACHE_MAGIC - 1];
        uint32_t count, unused[6];
    } header;
    struct {
        uint32_t flags, name, path, unused[3];
    } row;
    take_stamp(stamper, LOADER_CACHE, true, sight);
    const char *file = buffer_text(&sight->content);
    const char *start = memmem(file, sight->content.size, LOADER_CACHE_MAGIC, sizeof header.magic);
    if (!start)
        return;
    struct buffer whole = buffer_move(&sight->content);
    struct bytes cache = bytes_after(buffer_bytes(&whole), (size_t)(start - file));
    struct reader reader = {cache, false};
    reader_copy(&reader, &header, sizeof header);
    for (uint32_t i = 0; i < header.count && !reader.failed; i++) {
        reader_copy(&reader, &row, sizeof row);
        if (strcmp(text_at(cache, row.name), name) == 0)
            buffer_printf(&sight->content, "%x %s\n", row.flags, text_at(cache, row.path));
    }
    buffer_free(&whole);
    sight->stamp = (struct stamp){0};
    sight->is_made = true;
}

const char *probe_temporary_folder(void)
{
    const char *folder = secure_getenv("TMPDIR");
    return folder ? folder : "/tmp";
}

static void look_in_temporary_folder(struct stamper *stamper, const char *name, struct sight *sight)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", probe_temporary_folder(), name);
    look_at_kind(stamper, path, false, sight);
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
static void look_at_stream(const char *name, struct sight *sight)
{
    int fd = (int)strtol(name, NULL, 10);
    const char *terminal = secure_getenv("TERM");
    make(sight, !fd && probe_streams_are_one() ? "one" : "");
    if (fd && isatty(fd))
        buffer_printf(&sight->content, "%s %u %u", terminal ? terminal : "", width_of(fd),
                      width_of(STDIN_FILENO));
}

static void look_at_link(struct stamper *stamper, const char *name, struct sight *sight)
{
    char target[PATH_MAX];
    ssize_t size = readlink(name, target, sizeof target - 1);
    target[size > 0 ? size : 0] = '\0';
    if (size >= 0 || errno == EINVAL)
        make(sight, target);
    else
        fail(stamper, name, sight);
}

static void look_at_real(struct stamper *stamper, const char *name, struct sight *sight)
{
    char real[PATH_MAX];
    if (realpath(name, real))
        make(sight, real);
    else
        fail(stamper, name, sight);
}

static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static void look_at_listing(struct stamper *stamper, const char *name, struct sight *sight)
{
    struct dirent **entries;
    int count = scandir(name, &entries, NULL, by_name);
    if (count < 0) {
        fail(stamper, name, sight);
        return;
    }
    for (int i = 0; i < count; i++) {
        make(sight, entries[i]->d_name);
        make(sight, "/");
        free(entries[i]);
    }
    free(entries);
}

void probe_look(struct stamper *stamper, enum probe probe, const char *name, bool wants_content,
                struct sight *sight)
{
    sight->stamp = (struct stamp){.kind = STAMP_ABSENT};
    sight->content.size = 0;
    sight->is_made = false;
    const char *value;
    switch (probe) {
    case PROBE_FILE:
        look_at_file(stamper, name, wants_content, sight);
        break;
    case PROBE_PROGRAM:
        look_at_program(stamper, name, wants_content, sight);
        break;
    case PROBE_LINK:
        look_at_link(stamper, name, sight);
        break;
    case PROBE_REAL:
        look_at_real(stamper, name, sight);
        break;
    case PROBE_LISTING:
        look_at_listing(stamper, name, sight);
        break;
    case PROBE_LIBRARY:
        look_at_library(stamper, name, sight);
        break;
    case PROBE_TEMPORARY:
        look_in_temporary_folder(stamper, name, sight);
        break;
    case PROBE_STREAM:
        look_at_stream(name, sight);
        break;
    case PROBE_OWN:
        break;
    case PROBE_VARIABLE:
        if ((value = secure_getenv(name)))
            make(sight, value);
        break;
    default:
        look_at_kind(stamper, name, probe == PROBE_TIMES, sight);
    }
    probe_restamp(sight);
    if (sight->content.failed)
        error_set(stamper->error, CODE_UNAVAILABLE, "out of memory");
}
