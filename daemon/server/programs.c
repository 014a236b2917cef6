#include "daemon/server/programs.h"

#include <string.h>

bool field_program(struct decoder *decoder, const struct field *field, cJSON *item, void *out)
{
    struct program_request *request = out;
    request->has_program = true;
    return field_word(decoder, field, item, &request->program);
}

bool field_program_outputs(struct decoder *decoder, const struct field *field, cJSON *item,
                           void *out)
{
    struct field fields[PROGRAM_OUTPUT_COUNT + 1] = {0};
    for (size_t i = 0; i < PROGRAM_OUTPUT_COUNT; i++)
        fields[i] =
            (struct field){program_output_words[i], field_blob, i * sizeof(struct bytes), NULL};
    return fields_decode(decoder, fields, item, field->name, out);
}

static bool check_text(const char *field, const char *text, struct error *error)
{
    return !text || strnlen(text, LIMIT_TEXT_BYTES + 1) <= LIMIT_TEXT_BYTES ||
           error_limit(error, CODE_TOO_LARGE, field, LIMIT_TEXT_BYTES);
}

bool programs_make_job(struct program_request *request, struct arena *arena, struct error *error)
{
    if (!request->has_program || !request->command.data || !request->source.data)
        return error_set(error, CODE_BAD_REQUEST,
                         "the request needs a program, a command and a source");
    if (!check_text("name", request->name, error))
        return false;
    struct job *job = request->job = job_new(arena, JOB_PROGRAM, 2);
    job->output = OUTPUT_NAMED;
    job->parts[0] = (struct part){.name = program_words[request->program],
                                  .digest = digest_of(request->command)};
    job->parts[1] = (struct part){.name = "", .digest = digest_of(request->source)};
    request->name = request->name ? request->name : "";
    return true;
}

static size_t count_paths(struct bytes paths)
{
    size_t count = 0;
    for (size_t i = 0; i < paths.size; i++)
        count += paths.data[i] == '\0';
    return count;
}

/* The daemon may ask for each of these files. */
static bool check_sizes(const struct answer *answer, struct bytes paths, struct error *error)
{
    size_t total = paths.size;
    for (const struct stamp *stamp = answer->stamps; stamp < answer->stamps + answer->count;
         stamp++) {
        if (stamp->kind == STAMP_FILE && stamp->size > LIMIT_FILE_BYTES)
            return error_limit(error, CODE_TOO_LARGE, "a file of this program's", LIMIT_FILE_BYTES);
        total += stamp->kind == STAMP_FILE ? stamp->size : 0;
    }
    return total <= LIMIT_SERVED_BYTES ||
           error_limit(error, CODE_TOO_LARGE, "the files of this program", LIMIT_SERVED_BYTES);
}

bool programs_make_progress(struct progress_fields *fields, struct answer *answer,
                            struct arena *arena, struct error *error)
{
    struct progress *progress = &fields->progress;
    struct outcome *outcome = &progress->outcome;
    struct bytes paths = progress->paths;
    answer->progress = progress;
    progress->arena = arena;
    outcome->message = outcome->hint = "";
    if (progress->state != PROGRESS_DONE) {
        outcome->flags = OUTCOME_VOLATILE;
        outcome->message = fields->reason ? fields->reason : "";
        answer->count = 0;
        return check_text("reason", fields->reason, error);
    }
    if (count_paths(paths) != answer->count || (paths.size && paths.data[paths.size - 1]))
        return error_set(error, CODE_BAD_REQUEST, "paths needs a path and a NUL for each stamp");
    if (answer->count > LIMIT_SERVED_PATHS)
        return error_limit(error, CODE_TOO_LARGE, "the paths that this program tried",
                           LIMIT_SERVED_PATHS);
    if (!check_sizes(answer, paths, error))
        return false;

    outcome->flags = fields->tied && answer->count ? OUTCOME_SHOWS_FOLDER : 0;
    outcome->named = arena_zeroed(arena, PROGRAM_OUTPUT_COUNT, sizeof *outcome->named);
    for (size_t i = 0; i < PROGRAM_OUTPUT_COUNT; i++)
        if (fields->outputs[i].data)
            outcome->named[outcome->named_count++] =
                (struct named_output){program_output_words[i], fields->outputs[i]};
    return true;
}
