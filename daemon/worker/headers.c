#include "daemon/worker/headers.h"

#include <errno.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/worker/changes.h"
#include "daemon/worker/standins/standins.h"
#include "proto/protocol.h"

#define STANDIN_FOLDER VIRTUAL_ROOT "include"

static struct {
    struct arena *arena;
    struct strings folders;
    struct table by_path;
    struct hasher contents, times;
} headers;

/* Resolves "." and ".." by the letter. False if the path is relative or too long. */
static bool normalise(const char *path, char out[PATH_MAX])
{
    if (path[0] != '/' || strlen(path) >= PATH_MAX)
        return false;
    size_t size = 0;
    while (*(path += strspn(path, "/"))) {
        struct bytes step = {path, strcspn(path, "/")};
        path += step.size;
        if (bytes_equal(step, bytes_of(".."))) {
            while (size && out[--size] != '/')
                continue;
        } else if (!bytes_equal(step, bytes_of("."))) {
            out[size++] = '/';
            memcpy(out + size, step.data, step.size);
            size += step.size;
        }
    }
    out[size] = '\0';
    return true;
}

static bool in_folders(const char *path)
{
    for (size_t i = 0; i < headers.folders.count; i++) {
        const char *folder = headers.folders.items[i];
        if (text_starts_with(path, folder) && path[strlen(folder)] == '/')
            return true;
    }
    return false;
}

/* A copy with a NUL after it. It is kept off the heap, which each worker copies. */
static struct bytes keep(struct bytes content)
{
    static char *room;
    static size_t left;
    if (content.size >= left) {
        left = content.size + 4 * MIB;
        room = mmap(NULL, left, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (room == MAP_FAILED)
            memory_exhausted();
    }
    struct bytes kept = {memcpy(room, content.data, content.size), content.size};
    room += content.size + 1;
    left -= content.size + 1;
    return kept;
}

static void add(const char *path, struct bytes content, int64_t mtime_ns)
{
    struct header *header = arena_zeroed(headers.arena, 1, sizeof *header);
    header->path = arena_text(headers.arena, bytes_of(path));
    header->content = keep(content);
    header->mtime_ns = mtime_ns;
    header->identity = (uint32_t)headers.by_path.count + 1;
    table_insert(&headers.by_path, &header->node, table_hash(path, strlen(path)));
    hasher_text(&headers.contents, path);
    hasher_bytes(&headers.contents, content);
    hasher_number(&headers.times, (uint64_t)mtime_ns);
}

static bool add_file(const FTSENT *entry, struct buffer *content)
{
    content->size = 0;
    if (!buffer_read_file(content, entry->fts_path, LIMIT_FILE_BYTES))
        return false;
    standins_reconcile(entry->fts_name, content);
    add(entry->fts_path, buffer_bytes(content), entry->fts_statp->st_mtim.tv_sec * 1000000000);
    return true;
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static bool add_tree(char *folder, struct report *report)
{
    struct buffer content = {0};
    FTS *tree = fts_open((char *[]){folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    for (FTSENT *entry; tree && !report->problem[0] && (entry = fts_read(tree));) {
        /* pip writes these into CUDA 12's include folders, and they differ from node to node. */
        if (strcmp(entry->fts_name, "__pycache__") == 0) {
            fts_set(tree, entry, FTS_SKIP);
            continue;
        }
        bool file = entry->fts_info == FTS_F && S_ISREG(entry->fts_statp->st_mode);
        if (file || entry->fts_info == FTS_D)
            changes_watch(entry->fts_path);
        if (entry->fts_info == FTS_DNR || (file && !add_file(entry, &content)))
            snprintf(report->problem, sizeof report->problem, "cannot read %.400s: %s",
                     entry->fts_path, strerror(file ? errno : entry->fts_errno));
    }
    if (tree)
        fts_close(tree);
    buffer_free(&content);
    return !report->problem[0];
}

static void add_standin(const char *name, const char *text)
{
    add(arena_printf(headers.arena, STANDIN_FOLDER "/%s", name), bytes_of(text), 0);
}

bool headers_load(const struct strings *folders, struct report *report)
{
    headers.arena = arena_new();
    hasher_init(&headers.contents);
    hasher_init(&headers.times);
    for (size_t i = 0; i < folders->count; i++) {
        char folder[PATH_MAX];
        if (!normalise(folders->items[i], folder))
            continue;
        if (!in_folders(folder) && !add_tree(folder, report))
            return false;
        strings_add(&headers.folders, headers.arena, arena_text(headers.arena, bytes_of(folder)));
        /* NVRTC's own wheel brings nvrtc.h, and nothing that a kernel would include. */
        const struct header *usual = NULL;
        headers_find(arena_printf(headers.arena, "%s/cuda_fp16.h", folder), &usual);
        report->has_headers |= usual != NULL;
    }
    standins_each(add_standin);
    strings_add(&headers.folders, headers.arena, STANDIN_FOLDER);
    report->headers = hasher_result(&headers.contents);
    report->header_times = hasher_result(&headers.times);
    return true;
}

const struct strings *headers_folders(void)
{
    return &headers.folders;
}

bool headers_find(const char *path, const struct header **header)
{
    char normal[PATH_MAX];
    if (!normalise(path, normal) || !in_folders(normal))
        return false;
    struct node *node = table_first(&headers.by_path, table_hash(normal, strlen(normal)));
    while (node && strcmp(OWNER(node, struct header, node)->path, normal) != 0)
        node = table_next(node);
    *header = node ? OWNER(node, struct header, node) : NULL;
    return true;
}
