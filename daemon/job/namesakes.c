#include "daemon/job/namesakes.h"

#include <string.h>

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
