#include "client/trace/probe.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BLOCK_BYTES (16 * KIB)

word_list probe_prefixes = {"file:", "program:", "kind:",    "times:",    "link:",
                            "real:", "listing:", "written:", "variable:", NULL};

static uint64_t add_to_checksum(uint64_t sum, struct bytes bytes)
{
    for (size_t at = 0; at < bytes.size; at += sizeof sum) {
        uint64_t word = 0;
        if (bytes.size - at >= sizeof word)
            memcpy(&word, bytes.data + at, sizeof word);
        else
            memcpy(&word, bytes.data + at, bytes.size - at);
        sum = (sum ^ word) * 0x9E3779B97F4A7C15;
        sum ^= sum >> 29;
    }
    return sum;
}

uint64_t probe_checksum(struct bytes bytes)
{
    return add_to_checksum(bytes.size + 1, bytes);
}

/* With `ends_only`, of the first and the last block. */
static bool checksum_blocks(const char *path, bool ends_only, uint64_t *checksum)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return false;
    struct stat status;
    bool whole = fstat(fd, &status) == 0;
    size_t size = whole ? (size_t)status.st_size : 0;
    char block[BLOCK_BYTES];
    *checksum = size + 1;
    for (size_t at = 0; whole && at < size; at += sizeof block) {
        if (ends_only && at && size - at > sizeof block)
            at = size - sizeof block;
        size_t wanted = size - at < sizeof block ? size - at : sizeof block;
        whole = pread(fd, block, wanted, (off_t)at) == (ssize_t)wanted;
        *checksum = add_to_checksum(*checksum, (struct bytes){block, whole ? wanted : 0});
    }
    close(fd);
    return whole;
}

bool probe_checksum_file(const char *path, uint64_t *checksum)
{
    return checksum_blocks(path, false, checksum);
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

/* The daemon forgets a stamp with whole seconds, as in a container image, when the process ends.
 * One with a checksum mixed in it can keep, and to make that costs far less than to send the file.
 */
static void look_at_file(struct stamper *stamper, const char *name, bool wants_content,
                         struct sight *sight)
{
    take_stamp(stamper, name, wants_content, sight);
    struct stamp *stamp = &sight->stamp;
    if (stamp->kind != STAMP_FILE || stamp->trust != TRUST_CONNECTION)
        return;
    uint64_t checksum = probe_checksum(buffer_bytes(&sight->content));
    if (wants_content || checksum_blocks(name, false, &checksum)) {
        stamp->ctime_ns ^= (int64_t)checksum;
        stamp->trust = TRUST_USER;
    }
}

/* With whole seconds, only the ends count: to read all of nvcc's programs would cost many hits. */
static void look_at_program(struct stamper *stamper, const char *name, bool wants_content,
                            struct sight *sight)
{
    take_stamp(stamper, name, false, sight);
    struct stamp *stamp = &sight->stamp;
    if (stamp->kind != STAMP_FILE && stamp->kind != STAMP_TOO_LARGE)
        return;
    uint64_t checksum = 0;
    bool ends_only = stamp->trust == TRUST_CONNECTION;
    if ((wants_content || ends_only) && !checksum_blocks(name, ends_only, &checksum)) {
        *stamp = (struct stamp){.kind = STAMP_UNREADABLE};
        return;
    }
    stamp->kind = STAMP_FILE;
    stamp->size = sizeof checksum;
    if (wants_content || ends_only)
        buffer_add_u64(&sight->content, checksum);
    if (ends_only)
        buffer_add_u64(&sight->content, (uint64_t)stamp->ctime_ns);
    sight->is_made = ends_only;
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
    case PROBE_VARIABLE:
        if ((value = secure_getenv(name)))
            make(sight, value);
        break;
    default:
        look_at_kind(stamper, name, probe == PROBE_TIMES, sight);
    }
    if (sight->is_made)
        sight->stamp = (struct stamp){STAMP_FILE, TRUST_NONE, sight->stamp.device,
                                      sight->stamp.inode, .size = sight->content.size};
    if (sight->content.failed)
        error_set(stamper->error, CODE_UNAVAILABLE, "out of memory");
}
