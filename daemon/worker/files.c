#undef _FORTIFY_SOURCE /* it would define getcwd() too */
#include "daemon/worker/files.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "daemon/base/strings.h"
#include "daemon/job/frames.h"
#include "daemon/job/job.h"
#include "daemon/job/options.h"
#include "daemon/worker/pch.h"
#include "proto/protocol.h"
#include "util/lexer.h"
#include "util/text.h"

#define LIBC(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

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

/* Most compiles ask for no file, so a text is searched for guesses only once one does. */
struct unread {
    struct unread *next;
    const char *path;
    struct bytes text;
};

static struct {
    struct work *work; /* NULL between compiles, when the calls below are libc's own */
    struct table by_path;
    bool pch_exists; /* NVRTC would try to delete it before it made it */
    struct findings findings;
    struct string_set namesake_folders;
    struct unread *unread;
    struct string_set guessed_names, guessed_paths;
    bool has_guessed;
    struct strings include_folders; /* from then on */
} files;

/* Where the output does not depend on the client's folder, the compiler does not learn it. */
static const char *current_folder(void)
{
    const char *cwd = files.work->job->cwd;
    return *cwd ? cwd : FILES_CWD;
}

/* The name after #define is never pasted together, so only a comment or a spliced line can hide it.
 */
static void find_redefinitions(struct bytes text, const struct strings *macros)
{
    for (const char *at;
         macros->count && (at = memmem(text.data, text.size, "define", strlen("define")));) {
        text = bytes_after(text, (size_t)(at - text.data) + strlen("define"));
        struct bytes rest = after_blanks(text);
        for (size_t i = 0; i < macros->count; i++)
            if (bytes_equal(word_at(rest), bytes_of(macros->items[i])) ||
                bytes_start_with(rest, "/*") || bytes_start_with(rest, "\\"))
                files.findings.redefined = macros->items[i];
    }
}

/* Notes what `text` mentions. */
static void scan(struct bytes text)
{
    files.findings.include_level |=
        files.work->writes_pch && bytes_contain(text, "__INCLUDE_LEVEL__");
    find_redefinitions(text, &files.work->job->trusted_macros);
}

/* Both must last as long as the compile. */
static void note_unread(const char *path, struct bytes text)
{
    struct unread *unread = arena_take(files.work->job->arena, sizeof *unread);
    *unread = (struct unread){files.unread, path, text};
    files.unread = unread;
}

void files_begin(struct work *work)
{
    const struct job *job = work->job;
    /* Of a name whose folder is not in the key, an end such as "/tmpx81kq2ab/kernel.cu". */
    struct bytes folder = job_unkeyed_folder(job);
    uses_begin(folder.size ? memrchr(folder.data, '/', folder.size - 1) : NULL);
    files = (__typeof__(files)){.work = work, .pch_exists = !work->writes_pch};
    files.namesake_folders = namesake_folders(job, current_folder());
    note_unread(job->parts[0].name, job->parts[0].data);
    for (size_t i = 0; i < job->part_count; i++)
        scan(job->parts[i].data);
    for (size_t i = 0; i < job->options.count; i++)
        scan(bytes_of(job->options.items[i]));
}

struct findings files_end(void)
{
    table_free(&files.by_path);
    pch_heap_forget();
    string_set_free(&files.guessed_names);
    string_set_free(&files.guessed_paths);
    string_set_free(&files.namesake_folders);
    files.work = NULL;
    files.findings.uses = uses_so_far();
    uses_end();
    return files.findings;
}

/* From 13.1 on, NVRTC joins a relative path to the current folder before it opens it. */
static const char *as_written(const char *path)
{
    const char *cwd = current_folder();
    size_t size = strcmp(cwd, "/") == 0 ? 0 : strlen(cwd);
    const struct header *toolkits;
    if (strncmp(path, cwd, size) != 0 || path[size] != '/' || headers_find(path, &toolkits))
        return path;
    return path + size + strspn(path + size, "/");
}

static bool in_client_folder(const char *path)
{
    const struct strings *folders = &files.work->job->client_folders;
    for (size_t i = 0; i < folders->count; i++)
        if (text_starts_with(path, folders->items[i]))
            return true;
    return false;
}

static struct file *known_file(const char *path)
{
    struct node *node = table_first(&files.by_path, table_hash(path, strlen(path)));
    while (node && strcmp(OWNER(node, struct file, node)->path, path) != 0)
        node = table_next(node);
    return node ? OWNER(node, struct file, node) : NULL;
}

/* Whether the client is asked for it. Sets `header` if the toolkit has one there. */
static bool may_be_clients(const char *path, const struct header **header)
{
    *header = NULL;
    bool ours = kind_of(files.work->job)->toolkit_headers && headers_find(path, header);
    return !ours || in_client_folder(path);
}

/* What follows a '#'. Returns the name after its opening bracket or quote; or nothing. An absolute
 * name is left alone: it may be in a branch that is not taken, and on a disk that hangs. */
static struct bytes included_name(struct bytes text)
{
    text = after_blanks(text);
    if (!bytes_start_with(text, "include"))
        return bytes_of("");
    text = after_blanks(bytes_after(text, strlen("include")));
    if (!bytes_start_with(text, "<") && !bytes_start_with(text, "\""))
        return bytes_of("");
    for (size_t at = 1; at < text.size && at < NAME_MAX && text.data[at] >= ' '; at++)
        if (text.data[at] == '>' || text.data[at] == '"')
            return (struct bytes){text.data, at > 1 && text.data[1] != '/' ? at : 0};
    return bytes_of("");
}

static void add_guess(struct bytes folder, const char *name, struct strings *out)
{
    struct arena *arena = files.work->job->arena;
    const char *path = arena_printf(arena, "%.*s%s", (int)folder.size, folder.data, name);
    if (string_set_add(&files.guessed_paths, path))
        strings_add(out, arena, path);
}

static void search(const struct unread *unread, struct strings *out)
{
    struct bytes beside = {unread->path, (size_t)(basename(unread->path) - unread->path)};
    struct bytes rest = unread->text;
    for (const char *mark;
         out->count < MOST_GUESSES && rest.size && (mark = memchr(rest.data, '#', rest.size));) {
        rest = bytes_after(rest, (size_t)(mark + 1 - rest.data));
        struct bytes found = included_name(rest);
        if (!found.size)
            continue;
        const char *name = arena_text(files.work->job->arena, bytes_after(found, 1));
        if (found.data[0] == '"')
            add_guess(beside, name, out);
        if (!string_set_add(&files.guessed_names, name))
            continue;
        for (size_t i = 0; i < files.include_folders.count; i++)
            add_guess(bytes_of(files.include_folders.items[i]), name, out);
    }
}

/* The paths that NVRTC may try next, from the #include lines of what it has read since the last
 * call. The daemon then asks the client for many in one trip. A wrong guess costs a little time,
 * and nothing else. A maker asks no client, so it has no use for guesses. */
static struct strings guess(void)
{
    const struct job *job = files.work->job;
    struct strings paths = {0}, kept = {0};
    if (files.work->writes_pch)
        return kept;
    if (!files.has_guessed)
        files.include_folders = options_include_folders(&job->options, job->arena);
    files.has_guessed = true;
    for (; files.unread; files.unread = files.unread->next)
        search(files.unread, &paths);
    for (size_t i = 0; i < paths.count && kept.count < MOST_GUESSES; i++) {
        const char *path = as_written(paths.items[i]);
        const struct header *header;
        if (!known_file(path) && may_be_clients(path, &header))
            strings_add(&kept, job->arena, path);
    }
    return kept;
}

static void fetch(struct file *file)
{
    const struct header *header;
    file->volume = VOLUME_CLIENT;
    if (may_be_clients(file->path, &header) && files.work->ask)
        file->served = files.work->ask(file->path, guess(), &file->content, files.work->job->arena);
    if (file->served.kind == STAMP_FILE && job_may_mistake(files.work->job, file->path))
        files.findings.mistakable = file->path;
    if (header && file->served.kind == STAMP_ABSENT) {
        bool timed = files.work->job->flags & JOB_TIMED;
        file->volume = VOLUME_TOOLKIT;
        file->served =
            (struct served_file){STAMP_FILE, header->identity, timed ? header->mtime_ns : 0};
        file->content = header->content;
    }
}

static struct file *entry_at(const char *path)
{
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

/* To the client, a path that ends in a slash is a question about a folder. */
static struct file *file_at(const char *path)
{
    static struct file absent;
    return *path && !*basename(path) ? &absent : entry_at(path);
}

/* NULL unless namesakes may lie there, and the client has it. No other folder changes a result. */
static const struct file *folder_at(const char *path)
{
    if (path[0] != '/' || !string_set_has(&files.namesake_folders, basename(path)))
        return NULL;
    const char *written = strcmp(path, current_folder()) == 0 ? "." : as_written(path);
    const struct file *folder = entry_at(arena_printf(files.work->job->arena, "%s/", written));
    return folder->served.kind == STAMP_FILE ? folder : NULL;
}

/* NVRTC looks on disk for its own texts, for the source and for the source's folder. Only debug
 * information shows what it finds, so the client is spared the question. A header that was given in
 * memory is not among these: #pragma once goes by the file that lies under its name. */
static bool is_idle_probe(const char *path)
{
    const struct job *job = files.work->job;
    if (strcmp(path, "__nv_nvrtc_builtin_header.h") == 0 || strcmp(path, "__nv_name_map") == 0 ||
        text_starts_with(path, PCH_HEADER_PREFIX))
        return true;
    if (known_file(path))
        return false;
    const char *name = as_written(job->parts[0].name);
    if (text_starts_with(name, path) && name + strlen(path) == strrchr(name, '/'))
        return true;
    return !(job->flags & JOB_TIMED) && strcmp(path, name) == 0;
}

/* Making or using a precompiled header takes a scratch file in $TMPDIR. */
static bool is_scratch(const char *path)
{
    return files.work && text_starts_with(path, FILES_TMPDIR "/");
}

static int fail_with(int number)
{
    errno = number;
    return -1;
}

INTERPOSED int __xstat(int version, const char *path, struct stat *status);

int __xstat(int version, const char *path, struct stat *status)
{
    (void)version;
    if (!files.work)
        return fstatat(AT_FDCWD, path, status, 0);
    path = strcmp(path, ".") == 0 ? current_folder() : path;
    const struct file *folder = folder_at(path);
    if (folder || strcmp(path, current_folder()) == 0) {
        *status = (struct stat){.st_dev = folder ? folder->volume : VOLUME_VIRTUAL,
                                .st_ino = folder ? folder->served.identity : 1,
                                .st_mode = S_IFDIR | 0555};
        return 0;
    }
    if (strcmp(path, FILES_PCH) == 0) {
        if (!files.pch_exists)
            return fail_with(ENOENT);
        *status = (struct stat){.st_dev = VOLUME_VIRTUAL, .st_ino = 2, .st_mode = S_IFREG | 0644};
        return 0;
    }
    path = as_written(path);
    const struct file *file = is_scratch(path) || is_idle_probe(path) ? NULL : file_at(path);
    if (!file || file->served.kind != STAMP_FILE)
        return fail_with(ENOENT);
    *status = (struct stat){.st_dev = file->volume,
                            .st_ino = file->served.identity,
                            .st_mode = S_IFREG | 0444,
                            .st_nlink = 1,
                            .st_size = (off_t)file->content.size,
                            .st_mtim.tv_sec = file->served.mtime_ns / 1000000000};
    return 0;
}

/* NVRTC would report the failure as an error in the source. */
static FILE *checked(FILE *stream, const char *path)
{
    if (!stream)
        files.findings.failed = arena_text(files.work->job->arena, bytes_of(path));
    return stream;
}

static FILE *open_header(const char *path)
{
    struct file *file = file_at(as_written(path));
    files.findings.included = true;
    if (file->served.kind != STAMP_FILE) {
        if (file->served.kind != STAMP_ABSENT)
            files.findings.unreadable = file->path;
        errno = file->served.kind == STAMP_ABSENT ? ENOENT : EACCES;
        return NULL;
    }
    struct bytes text = file->content;
    if (!file->scanned) {
        file->scanned = true;
        scan(text);
        note_unread(file->path, text);
        files.findings.bytes += text.size;
        if (file->volume == VOLUME_CLIENT && kind_of(files.work->job)->mends_text)
            text_mend_line_ends((char *)text.data, text.size);
        const char *nul = memchr(text.data, '\0', text.size);
        if (nul && !files.findings.binary) {
            files.findings.binary = file->path;
            files.findings.nul_offset = (size_t)(nul - text.data);
        }
    }
    if (kind_of(files.work->job)->mends_text)
        text = text_without_bom(text);
    FILE *stream = checked(fmemopen((void *)text.data, text.size, "r"), path);
    if (stream)
        __fsetlocking(stream, FSETLOCKING_BYCALLER); /* NVRTC reads it with getc() */
    return stream;
}

INTERPOSED FILE *fopen(const char *path, const char *mode)
{
    if (!files.work)
        return LIBC(fopen)(path, mode);
    if (strcmp(path, FILES_PCH) == 0 && lseek(files.work->pch, 0, SEEK_SET) == 0) {
        if (!files.pch_exists)
            pch_heap_list_names(&files.work->pch_names);
        files.pch_exists = true;
        return checked(fdopen(dup(files.work->pch), mode), path);
    }
    if (mode[0] == 'r')
        return open_header(path);
    errno = EACCES;
    return checked(is_scratch(path) ? fdopen(pch_heap_open(), mode) : NULL, path);
}

INTERPOSED int mkstemp(char *path)
{
    return is_scratch(path) ? pch_heap_open() : LIBC(mkstemp)(path);
}

INTERPOSED int unlink(const char *path)
{
    return is_scratch(path) ? 0 : unlinkat(AT_FDCWD, path, 0);
}

INTERPOSED int remove(const char *path)
{
    return is_scratch(path) ? 0 : LIBC(remove)(path);
}

/* Without a seed, which it takes from 12.9 on, NVRTC puts the pid into internal names. */
INTERPOSED pid_t getpid(void)
{
    enum {
        MOST_PIDS = 1 << 22
    };
    return files.work ? (pid_t)(files.work->job->seed % (MOST_PIDS - 1) + 1)
                      : (pid_t)syscall(SYS_getpid);
}

INTERPOSED char *getcwd(char *out, size_t size)
{
    if (!files.work)
        return LIBC(getcwd)(out, size);
    if (!out)
        return strdup(current_folder());
    if ((size_t)snprintf(out, size, "%s", current_folder()) < size)
        return out;
    errno = ERANGE;
    return NULL;
}

INTERPOSED char *ctime(const time_t *time)
{
    struct tm fields;
    const struct job *job = files.work ? files.work->job : NULL;
    if (job && job->has_utc_offset)
        gmtime_r(&(time_t){*time + job->utc_offset}, &fields);
    else
        localtime_r(time, &fields);
    strftime(files.findings.now, sizeof files.findings.now, "%a %b %e %T %Y\n", &fields);
    uses_note_time(files.findings.now);
    return files.findings.now;
}
