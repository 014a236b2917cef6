#include "daemon/worker/link.h"

#include <string.h>

struct bytes link_read_runtime(const char *path, struct arena *arena)
{
    struct buffer content = {0};
    size_t size = buffer_read_file(&content, path, LIMIT_FILE_BYTES) ? content.size : 0;
    struct bytes runtime = {arena_text(arena, buffer_bytes(&content)), size};
    buffer_free(&content);
    return runtime;
}

struct container link_open(const struct part *part, struct arena *arena)
{
    struct container container = {0};
    struct error ignored = {0};
    container_open(part->name, part->type, part->data, arena, &container, &ignored);
    return container;
}

struct part link_part(const struct module *module, struct arena *arena)
{
    struct bytes data = {arena_text(arena, module->data), module->data.size};
    return (struct part){.type = module->type, .name = module->name, .data = data};
}

void link_unpack(struct job *job)
{
    struct buffer parts = {0};
    for (const struct part *part = job->parts; part < job->parts + job->part_count; part++) {
        struct container container = link_open(part, job->arena);
        if (!container.needs_unpacking) {
            buffer_add(&parts, part, sizeof *part);
            continue;
        }
        for (const struct module *module = container.modules; module; module = module->next) {
            if (module->origin == MODULE_REDUNDANT)
                continue;
            struct part own = link_part(module, job->arena);
            buffer_add(&parts, &own, sizeof own);
        }
    }
    if (parts.failed)
        memory_exhausted();
    job->part_count = parts.size / sizeof(struct part);
    job->parts = (struct part *)arena_text(job->arena, buffer_bytes(&parts));
    buffer_free(&parts);
}

static bool misses_runtime(struct bytes log)
{
    return bytes_contain(log, "reference to '__cuda") || bytes_contain(log, "reference to 'cuda") ||
           bytes_contain(log, "function '__cuda") || bytes_contain(log, "function 'cuda");
}

static bool try_link(struct work *work, link_attempt *attempt, const struct part *parts,
                     size_t count)
{
    work->log.size = 0;
    bool linked = attempt(work, parts, count);
    work_log_printed(work);
    /* nvJitLink prints this, and reports success. */
    return linked && !bytes_contain(buffer_bytes(&work->log), "Multiple definition of");
}

/* The runtime adds 200 KB to an image even if nothing calls it, and is fatal if given twice. So it
 * goes in only once the linker has missed it, which also works for inputs we cannot look into. */
void link_with_runtime(struct work *work, link_attempt *attempt, struct bytes runtime)
{
    const struct job *job = work->job;
    bool linked = try_link(work, attempt, job->parts, job->part_count);
    if (!linked && misses_runtime(buffer_bytes(&work->log))) {
        struct part *parts = arena_zeroed(job->arena, job->part_count + 1, sizeof *parts);
        memcpy(parts, job->parts, job->part_count * sizeof *parts);
        parts[job->part_count] =
            (struct part){.type = INPUT_LIBRARY, .name = "libcudadevrt.a", .data = runtime};
        if (runtime.size)
            linked = try_link(work, attempt, parts, job->part_count + 1);
        else
            work_hint(work, "this code needs libcudadevrt.a, and the toolkit has none: install the "
                            "CUDA runtime's development files, or pass the library as an input");
    }
    if (!linked && work->outcome.code == CODE_OK)
        work->outcome.code = CODE_LINK_FAILED;
    if (!linked)
        work->outcome.image.size = 0;
}
