#undef _FORTIFY_SOURCE /* it would define getcwd() too */
#include "daemon/worker/files.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "proto/stamp.h"
#include "proto/text.h"

#define INTERPOSED __attribute__((visibility("default")))

enum volume {
    VOLUME_VIRTUAL = 1,
    VOLUME_TOOLKIT,
    VOLUME_CLIENT
};

struct file {
    struct node node;
    const char *path;
    enum volume volume;
    struct served_file served;
    struct bytes content;
    bool scanned;
};

static struct {
    struct work *work; /* NULL between compiles, when the calls below are libc's own */
    struct table by_path;
    bool pch_exists; /* NVRTC would try to delete it before it made it */
    struct findings findings;
} files;

void files_begin(struct work *work)
{
    files.work = work;
    files.pch_exists = work->job->kind != JOB_PRECOMPILE;
    files.findings = (struct findings){0};
}

struct findings files_end(void)
{
    table_free(&files.by_path);
    files.work = NULL;
    return files.findings;
}

void files_scan(struct bytes text)
{
    /* One pass: all three names end in E__. */
    for (const char *at = text.data, *end = at + text.size;
         (at = memmem(at, (size_t)(end - at), "E__", 3)); at += 3) {
        size_t before = (size_t)(at - text.data);
        files.findings.clock |=
            before >= 5 && (memcmp(at - 5, "__DAT", 5) == 0 || memcmp(at - 5, "__TIM", 5) == 0);
        files.findings.base_file |= before >= 10 && memcmp(at - 10, "__BASE_FIL", 10) == 0;
        files.findings.name_length |= before >= 12 && memcmp(at - 12, "sizeof(__FIL", 12) == 0;
    }
}

/* Where the output does not depend on the client's folder, the compiler does not learn it. */
static const char *current_folder(void)
{
    const char *cwd = files.work->job->cwd;
    return *cwd ? cwd : VIRTUAL_ROOT "cwd";
}

static bool in_client_folder(const char *path)
{
    const struct strings *folders = &files.work->job->client_folders;
    for (size_t i = 0; i < folders->count; i++)
        if (text_starts_with(path, folders->items[i]))
            return true;
    return false;
}

static void fetch(struct file *file)
{
    const struct header *header = NULL;
    bool ours = !(files.work->job->flags & JOB_EXACT) && headers_find(file->path, &header);
    file->volume = VOLUME_CLIENT;
    if (!text_starts_with(file->path, VIRTUAL_ROOT) && (!ours || in_client_folder(file->path)))
        file->served = work_ask(files.work, file->path, &file->content);
    if (header && file->served.kind == STAMP_ABSENT) {
        bool timed = files.work->job->flags & JOB_TIMED;
        file->volume = VOLUME_TOOLKIT;
        file->served =
            (struct served_file){STAMP_FILE, header->identity, timed ? header->mtime_ns : 0};
        file->content = header->content;
    }
}

static struct file *known_file(const char *path)
{
    struct node *node = table_first(&files.by_path, table_hash(path, strlen(path)));
    while (node && strcmp(OWNER(node, struct file, node)->path, path) != 0)
        node = table_next(node);
    return node ? OWNER(node, struct file, node) : NULL;
}

static struct file *file_at(const char *path)
{
    if (text_starts_with(path, VIRTUAL_ROOT "cwd/"))
        path += strlen(VIRTUAL_ROOT "cwd/");
    struct file *file = known_file(path);
    if (!file) {
        struct arena *arena = files.work->job->arena;
        file = arena_zeroed(arena, 1, sizeof *file);
        file->path = arena_text(arena, bytes_of(path));
        table_insert(&files.by_path, &file->node, table_hash(path, strlen(path)));
        fetch(file);
    }
    return file;
}

/* NVRTC looks on disk for each text that it was given in memory, and for the source's folder. Only
 * debug information shows what it finds, so the client is spared the question. */
static bool is_idle_probe(const char *path)
{
    const struct job *job = files.work->job;
    if (strcmp(path, "__nv_nvrtc_builtin_header.h") == 0 || strcmp(path, "__nv_name_map") == 0)
        return true;
    if (known_file(path))
        return false;
    const char *name = job->parts[0].name;
    size_t folder_size = job_folder(job).size, size = strlen(path);
    if (folder_size && size >= folder_size - 1 &&
        !strncmp(path + size - (folder_size - 1), name, folder_size - 1))
        return true;
    for (size_t i = 0; i < job->part_count && !(job->flags & JOB_TIMED); i++)
        if (strcmp(path, job->parts[i].name) == 0)
            return true;
    return false;
}

static int fail_with(int number)
{
    errno = number;
    return -1;
}

INTERPOSED int __xstat(int version, const char *path,
                       struct stat *status); // NOLINT(bugprone-reserved-identifier)

int __xstat(int version, const char *path,
            struct stat *status) // NOLINT(bugprone-reserved-identifier)
{
    (void)version;
    if (!files.work)
        return fstatat(AT_FDCWD, path, status, 0);
    if (strcmp(path, ".") == 0 || strcmp(path, current_folder()) == 0) {
        *status = (struct stat){.st_dev = VOLUME_VIRTUAL, .st_ino = 1, .st_mode = S_IFDIR | 0555};
        return 0;
    }
    if (strcmp(path, FILES_PCH) == 0 && files.pch_exists) {
        *status = (struct stat){.st_dev = VOLUME_VIRTUAL, .st_ino = 2, .st_mode = S_IFREG | 0644};
        return 0;
    }
    const struct file *file = is_idle_probe(path) ? NULL : file_at(path);
    if (!file || file->served.kind == STAMP_ABSENT)
        return fail_with(ENOENT);
    *status = (struct stat){.st_dev = file->volume,
                            .st_ino = file->served.identity,
                            .st_mode = S_IFREG | 0444,
                            .st_nlink = 1,
                            .st_size = (off_t)file->content.size,
                            .st_mtim.tv_sec = file->served.mtime_ns / 1000000000};
    return 0;
}

static FILE *open_header(const char *path)
{
    struct file *file = file_at(path);
    if (file->served.kind != STAMP_FILE) {
        files.findings.unreadable |= file->served.kind != STAMP_ABSENT;
        errno = file->served.kind == STAMP_ABSENT ? ENOENT : EACCES;
        return NULL;
    }
    struct bytes text = file->content;
    if (!file->scanned) {
        file->scanned = true;
        files_scan(text);
        files.findings.bytes += text.size;
        if (file->volume == VOLUME_CLIENT && !(files.work->job->flags & JOB_EXACT))
            text_mend_line_ends((char *)text.data, text.size);
        const char *nul = memchr(text.data, '\0', text.size);
        if (nul && !files.findings.binary) {
            files.findings.binary = file->path;
            files.findings.nul_offset = (size_t)(nul - text.data);
        }
    }
    if (!(files.work->job->flags & JOB_EXACT))
        text = text_without_bom(text);
    return fmemopen((void *)text.data, text.size, "r");
}

INTERPOSED FILE *fopen(const char *path, const char *mode)
{
    if (!files.work) {
        FILE *(*libc_fopen)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
        return libc_fopen(path, mode);
    }
    if (strcmp(path, FILES_PCH) == 0 && lseek(files.work->pch, 0, SEEK_SET) == 0) {
        files.pch_exists = true;
        return fdopen(dup(files.work->pch), mode);
    }
    if (mode[0] == 'r')
        return open_header(path);
    /* Making or using a precompiled header takes a scratch file in $TMPDIR. */
    if (text_starts_with(path, VIRTUAL_ROOT) && files.work->pch >= 0)
        return fdopen(memfd_create("cupj-scratch", MFD_CLOEXEC), mode);
    errno = EACCES;
    return NULL;
}

INTERPOSED char *getcwd(char *out, size_t size)
{
    if (!files.work) {
        char *(*libc_getcwd)(char *, size_t) = dlsym(RTLD_NEXT, "getcwd");
        return libc_getcwd(out, size);
    }
    if (!out)
        return strdup(current_folder());
    if ((size_t)snprintf(out, size, "%s", current_folder()) < size)
        return out;
    errno = ERANGE;
    return NULL;
}

INTERPOSED char *ctime(const time_t *time)
{
    return ctime_r(time, files.findings.now);
}
