#include "daemon/job/shortcut.h"

#include <string.h>

#include "daemon/job/job.h"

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

void shortcut_encode(const struct shortcut *shortcut, struct buffer *out)
{
    buffer_add_sized(out, shortcut->opening);
    buffer_add_u64(out, shortcut->replaced);
    strings_encode(&shortcut->options, out);
    strings_encode(&shortcut->header_names, out);
    strings_encode(&shortcut->header_texts, out);
    buffer_add_sized(out, shortcut->log);
}

struct shortcut shortcut_decode(struct reader *reader, struct arena *arena)
{
    struct shortcut shortcut;
    shortcut.opening = reader_sized(reader);
    shortcut.replaced = reader_u64(reader);
    shortcut.options = strings_decode(reader, arena);
    shortcut.header_names = strings_decode(reader, arena);
    shortcut.header_texts = strings_decode(reader, arena);
    shortcut.log = reader_sized(reader);
    reader->failed |= shortcut.header_names.count != shortcut.header_texts.count;
    return shortcut;
}
