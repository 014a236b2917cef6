#include "daemon/job/job.h"

#include <string.h>

#include "daemon/job/frames.h"

word_list feature_words = {"includes", "debug_info", "pch", "new_outputs", "uses", "threads", NULL};

struct job *job_new(struct arena *arena, enum job_kind kind, size_t part_count)
{
    struct job *job = arena_zeroed(arena, 1, sizeof *job);
    job->arena = arena;
    job->kind = kind;
    job->cwd = job->device = job->runtime = "";
    job->parts = arena_zeroed(arena, part_count, sizeof *job->parts);
    job->part_count = part_count;
    return job;
}

struct bytes job_folder(const struct job *job)
{
    const char *name = job->part_count ? job->parts[0].name : "";
    return (struct bytes){name, (size_t)(basename(name) - name)};
}

struct bytes job_unkeyed_folder(const struct job *job)
{
    return job->flags & JOB_ANY_FOLDER ? job_folder(job) : bytes_of("");
}

static void strings_hash(const struct strings *strings, struct hasher *hasher)
{
    hasher_number(hasher, strings->count);
    for (size_t i = 0; i < strings->count; i++)
        hasher_text(hasher, strings->items[i]);
}

/* The device and the runtime's path say where a job runs, not what it gives. The client's folders
 * follow from the options and the name. */
void job_hash(struct job *job, struct hasher *hasher)
{
    hasher_number(hasher, job->kind | job->flags << 8 | job->output << 16);
    hasher_text(hasher, arch_name(job->arch).text);
    hasher_text(hasher, job->cwd);
    strings_hash(&job->options, hasher);
    strings_hash(&job->names, hasher);
    hasher_number(hasher, job->part_count);
    if (job->flags & JOB_ANY_FOLDER)
        hasher_number(hasher, job_folder(job).size);
    for (size_t i = 0; i < job->part_count; i++) {
        const struct part *part = &job->parts[i];
        size_t skipped = i == 0 ? job_unkeyed_folder(job).size : 0;
        hasher_number(hasher, part->type);
        hasher_text(hasher, part->name + skipped);
        hasher_digest(hasher, &part->digest);
    }
    struct digest digest = hasher_result(hasher);
    job->seed = (uint32_t)digest_number(&digest);
}

size_t job_size(const struct job *job)
{
    size_t size = 0;
    for (size_t i = 0; i < job->part_count; i++)
        size += job->parts[i].data.size;
    return size;
}

void strings_encode(const struct strings *strings, struct buffer *out)
{
    buffer_add_u32(out, (uint32_t)strings->count);
    for (size_t i = 0; i < strings->count; i++)
        buffer_add_sized(out, bytes_of(strings->items[i]));
}

struct strings strings_decode(struct reader *reader, struct arena *arena)
{
    struct strings strings = {0};
    for (size_t count = reader_count(reader, 9); count > 0; count--)
        strings_add(&strings, arena, reader_sized(reader).data);
    return strings;
}

static void shortcut_encode(const struct shortcut *shortcut, struct buffer *out)
{
    buffer_add_sized(out, shortcut->opening);
    buffer_add_u64(out, shortcut->replaced);
    strings_encode(&shortcut->options, out);
    strings_encode(&shortcut->header_names, out);
    strings_encode(&shortcut->header_texts, out);
    buffer_add_sized(out, shortcut->log);
}

struct buffer job_frame(const struct job *job)
{
    struct buffer frame = {0}, *out = &frame;
    frame_begin(out, FRAME_JOB);
    buffer_add_u32(out, (uint32_t)job->part_count);
    buffer_add_u32(out, job->kind);
    buffer_add_u32(out, job->flags);
    buffer_add_u32(out, job->output);
    buffer_add_u32(out, job->seed);
    buffer_add_u32(out, job->has_utc_offset);
    buffer_add_u32(out, (uint32_t)job->utc_offset);
    buffer_add_sized(out, bytes_of(arch_name(job->arch).text));
    buffer_add_sized(out, bytes_of(job->cwd));
    buffer_add_sized(out, bytes_of(job->device));
    buffer_add_sized(out, bytes_of(job->runtime));
    strings_encode(&job->options, out);
    strings_encode(&job->names, out);
    strings_encode(&job->client_folders, out);
    strings_encode(&job->trusted_macros, out);
    for (size_t i = 0; i < job->part_count; i++) {
        buffer_add_u32(out, job->parts[i].type);
        buffer_add_sized(out, bytes_of(job->parts[i].name));
        buffer_add_sized(out, job->parts[i].data);
    }
    if (job->shortcut)
        shortcut_encode(job->shortcut, out);
    frame_end(out);
    return memory_take(out);
}

static const struct shortcut *shortcut_decode(struct reader *reader, struct arena *arena)
{
    struct shortcut *shortcut = arena_take(arena, sizeof *shortcut);
    shortcut->opening = reader_sized(reader);
    shortcut->replaced = reader_u64(reader);
    shortcut->options = strings_decode(reader, arena);
    shortcut->header_names = strings_decode(reader, arena);
    shortcut->header_texts = strings_decode(reader, arena);
    shortcut->log = reader_sized(reader);
    reader->failed |= shortcut->header_names.count != shortcut->header_texts.count;
    return shortcut;
}

struct job *job_decode(struct bytes bytes, struct arena *arena)
{
    struct reader reader = {bytes, false};
    size_t part_count = reader_count(&reader, 22);
    struct job *job = job_new(arena, reader_u32(&reader), part_count);
    job->flags = reader_u32(&reader);
    job->output = reader_u32(&reader);
    job->seed = reader_u32(&reader);
    job->has_utc_offset = reader_u32(&reader);
    job->utc_offset = (int32_t)reader_u32(&reader);
    arch_parse(reader_sized(&reader).data, &job->arch);
    job->cwd = reader_sized(&reader).data;
    job->device = reader_sized(&reader).data;
    job->runtime = reader_sized(&reader).data;
    job->options = strings_decode(&reader, arena);
    job->names = strings_decode(&reader, arena);
    job->client_folders = strings_decode(&reader, arena);
    job->trusted_macros = strings_decode(&reader, arena);
    for (size_t i = 0; i < part_count; i++) {
        job->parts[i].type = reader_u32(&reader);
        job->parts[i].name = reader_sized(&reader).data;
        job->parts[i].data = reader_sized(&reader);
    }
    if (reader.left.size)
        job->shortcut = shortcut_decode(&reader, arena);
    return reader_done(&reader) && job->kind < JOB_KIND_COUNT ? job : NULL;
}

struct job *shortcut_apply(const struct shortcut *shortcut, const struct job *job)
{
    size_t count = job->part_count + shortcut->header_names.count;
    struct job *other = job_new(job->arena, job->kind, count);
    struct part *parts = memcpy(other->parts, job->parts, job->part_count * sizeof *parts);
    *other = *job;
    other->options = shortcut->options;
    other->parts = parts;
    other->part_count = count;
    other->shortcut = NULL;

    struct bytes opening = shortcut->opening, rest = bytes_after(parts->data, shortcut->replaced);
    char *source = arena_take(job->arena, opening.size + rest.size + 1);
    *(char *)mempcpy(mempcpy(source, opening.data, opening.size), rest.data, rest.size) = '\0';
    parts[0] = (struct part){parts->type, parts->name, .data = {source, opening.size + rest.size}};
    for (size_t i = 0; i < shortcut->header_names.count; i++)
        parts[job->part_count + i] =
            (struct part){.name = shortcut->header_names.items[i],
                          .data = bytes_of(shortcut->header_texts.items[i])};
    return other;
}

/* The base names that more than one text has. */
static struct string_set shared_names(const struct job *job)
{
    struct string_set seen = {0}, shared = {0};
    for (size_t i = 0; i < job->part_count; i++)
        if (!string_set_add(&seen, basename(job->parts[i].name)))
            string_set_add(&shared, basename(job->parts[i].name));
    string_set_free(&seen);
    return shared;
}

bool job_has_namesakes(const struct job *job)
{
    struct string_set shared = shared_names(job);
    bool any = shared.root;
    string_set_free(&shared);
    return any;
}

bool job_may_mistake(const struct job *job, const char *path)
{
    for (size_t i = 0; i < job->part_count; i++) {
        const char *name = job->parts[i].name;
        if (strcmp(basename(name), basename(path)) == 0 && strcmp(name, path) != 0 &&
            (strstr(name, "/../") || strstr(path, "/../")))
            return true;
    }
    return false;
}

static void add_folders(struct string_set *folders, const char *path, struct arena *arena)
{
    for (const char *slash; (slash = strchr(path, '/')); path = slash + 1)
        string_set_add(folders, arena_text(arena, (struct bytes){path, (size_t)(slash - path)}));
}

struct string_set namesake_folders(const struct job *job, const char *cwd)
{
    struct string_set shared = shared_names(job), folders = {0};
    if (shared.root)
        add_folders(&folders, arena_printf(job->arena, "%s/", cwd), job->arena);
    for (size_t i = 0; i < job->part_count; i++)
        if (string_set_has(&shared, basename(job->parts[i].name)))
            add_folders(&folders, job->parts[i].name, job->arena);
    string_set_free(&shared);
    return folders;
}
