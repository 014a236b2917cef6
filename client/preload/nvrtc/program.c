#include "client/preload/nvrtc/program.h"

#include <stdlib.h>
#include <string.h>

#include "client/preload/common/lock.h"
#include "util/text.h"

enum {
    BUCKETS = 251
};

static struct program *buckets[BUCKETS];

/* Takes the lock, and returns the place where the handle's program is or would be. */
static struct program **enter(nvrtc_handle handle)
{
    lock();
    struct program **place = &buckets[(uintptr_t)handle % BUCKETS];
    while (*place && (*place)->handle != handle)
        place = &(*place)->next;
    return place;
}

/* These two travel as keys of JSON objects, which cannot be blobs. */
static void require_utf8(struct program *program, const char *text)
{
    if (!utf8_valid(bytes_of(text)))
        program->obstacle = "a header's name or a name expression is not UTF-8";
}

void program_add(struct library *library, nvrtc_handle handle, const char *source, const char *name,
                 int header_count, const char *const *headers, const char *const *header_names)
{
    program_remove(handle); /* one that a function which cupj does not know has destroyed */
    const struct libcupj *cupj = libcupj();
    struct program *program = cupj ? calloc(1, sizeof *program) : NULL;
    if (!program)
        return;
    program->library = library;
    program->handle = handle;
    program->name = strdup(name && *name ? name : "default_program");
    cupj_request *request = program->request = cupj->request_new();
    cupj->set(request, "exact", "true");
    cupj->set(request, "toolkit", library->build_id);
    cupj->set(request, "nvrtc", library->path);
    cupj->add_input(request, "cuda", name, source, strlen(source));
    for (int i = 0; i < header_count; i++) {
        cupj->add_header(request, header_names[i], headers[i]);
        require_utf8(program, header_names[i] ? header_names[i] : "");
    }
    *enter(handle) = program;
    unlock();
}

void program_add_name(struct program *program, const char *expression)
{
    libcupj()->add_name(program->request, expression);
    require_utf8(program, expression);
}

bool program_keep_options(struct program *program, int count, const char *const *options)
{
    program->options = calloc((size_t)count + 1, sizeof *program->options);
    for (; program->options && program->option_count < count; program->option_count++)
        if (!(program->options[program->option_count] = strdup(options[program->option_count])))
            return false;
    return program->options != NULL;
}

struct program *program_find(nvrtc_handle handle)
{
    struct program *program = *enter(handle);
    unlock();
    return program;
}

void program_remove(nvrtc_handle handle)
{
    struct program **place = enter(handle), *program = *place;
    if (program)
        *place = program->next;
    unlock();
    if (!program)
        return;
    while (program->option_count)
        free(program->options[--program->option_count]);
    free(program->options);
    libcupj()->result_free(program->result);
    libcupj()->request_free(program->request);
    free(program->name);
    free(program);
}
