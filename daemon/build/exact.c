#include "daemon/build/exact.h"

#include <string.h>

#include "daemon/build/translate.h"
#include "util/random_name.h"

bool exact_check(struct request *request, struct error *error)
{
    struct input *input = request->inputs;
    if (request->input_count > 1 || input->part.type != INPUT_CUDA || request->archs.count ||
        request->emit || request->linker || request->verify ||
        !translate_check(request, 0, error)) {
        error_set(error, CODE_BAD_REQUEST,
                  "an exact build has one CUDA source, and no arch, emit, jit, linker or verify");
        return error_hint(error, "give NVRTC's own options instead");
    }
    if (!input->part.name)
        input->part.name = "default_program";
    input->part.digest = digest_of(input->part.data);
    for (size_t i = 0; i < input->header_count; i++)
        input->headers[i].digest = digest_of(input->headers[i].data);
    return options_read_exact(&input->options, request->arena, &input->source, error);
}

/* Whether the source lies in a folder such as mkdtemp() makes. The key then leaves out its whole
 * folder, which must be spelled in the log as it is given. */
static bool has_random_folder(const char *path, const char *tmp)
{
    const char *end = strrchr(path, '/'),
               *start = end ? memrchr(path, '/', (size_t)(end - path)) : NULL;
    if (path[0] != '/' || !start)
        return false;
    struct bytes above = {path, (size_t)(start - path)}, temporary = bytes_of(tmp);
    while (temporary.size && tmp[temporary.size - 1] == '/')
        temporary.size--;
    bool is_temporary = tmp[0] == '/' && bytes_equal(above, temporary);
    return path_is_plain(bytes_of(is_temporary ? start : path)) &&
           name_is_random((struct bytes){start + 1, (size_t)(end - start) - 1}, above,
                          is_temporary);
}

void exact_plan(struct plan *plan)
{
    const struct request *request = plan->request;
    const struct input *input = request->inputs;
    struct job *job = plan_source(plan, input, input->source.timed, input->source.lto);
    if (!job->flags && has_random_folder(input->part.name, request->tmp ? request->tmp : "/tmp"))
        job->flags |= JOB_ANY_FOLDER;
    job->kind = JOB_EXACT_COMPILE;
    job->output = OUTPUT_NAMED;
    /* The daemon makes its own precompiled headers. An NVRTC that has none refuses these. */
    for (size_t i = 0; i < input->source.pch.count && !plan->resources.toolkit->takes_pch_options;
         i++)
        strings_add(&job->options, request->arena, input->source.pch.items[i]);
    plan->targets = arena_zeroed(request->arena, 1, sizeof *plan->targets);
    plan->targets->compiles = arena_zeroed(request->arena, 1, sizeof(struct job *));
    plan->targets->compiles[0] = job;
    plan->target_count = 1;
}
