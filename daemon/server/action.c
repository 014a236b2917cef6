#include "daemon/server/action.h"

#include <string.h>

#include "daemon/base/string_set.h"
#include "daemon/server/json_check.h"

#define USUAL_LEASE_MS 3000

static bool check_text(const char *field, const char *text, struct error *error)
{
    return strnlen(text, LIMIT_TEXT_BYTES + 1) <= LIMIT_TEXT_BYTES ||
           error_limit(error, CODE_TOO_LARGE, field, LIMIT_TEXT_BYTES);
}

static bool add_output(struct decoder *decoder, cJSON *member, struct string_set *names,
                       struct outcome *outcome)
{
    struct named_output *output = &outcome->named[outcome->named_count++];
    output->type = member->string;
    if (strstr(member->string, JSON_NUL))
        return error_set(decoder->error, CODE_BAD_REQUEST, "an output's name has a NUL in it");
    if (!string_set_add(names, member->string))
        return error_set(decoder->error, CODE_BAD_REQUEST, "the output %s is given twice",
                         member->string);
    return check_text("an output's name", member->string, decoder->error) &&
           field_blob(decoder, &(struct field){.name = member->string}, member, &output->data);
}

bool field_outputs(struct decoder *decoder, const struct field *field, cJSON *item, void *out)
{
    struct outcome *outcome = out;
    if (!cJSON_IsObject(item))
        return field_refuse(decoder, field, "an object of names and contents");
    size_t count = (size_t)cJSON_GetArraySize(item);
    if (count > LIMIT_OUTPUTS)
        return error_limit(decoder->error, CODE_TOO_LARGE, "the count of outputs", LIMIT_OUTPUTS);
    outcome->named = arena_zeroed(decoder->arena, count, sizeof *outcome->named);
    struct string_set names = {0};
    cJSON *member = item->child;
    while (member && (cJSON_IsNull(member) || add_output(decoder, member, &names, outcome)))
        member = member->next;
    string_set_free(&names);
    return !member;
}

bool action_make_job(struct action *action, struct arena *arena, struct error *error)
{
    if (!action->kind || !action->command.data || !action->source.data)
        return error_set(error, CODE_BAD_REQUEST,
                         "the request needs a program, a command and a source");
    if (!kind_name_is_valid(action->kind))
        return error_set(error, CODE_BAD_REQUEST, "program must be %s", KIND_NAME_RULE);
    action->name = action->name ? action->name : "";
    action->lease_ms = action->lease_ms ? action->lease_ms : USUAL_LEASE_MS;
    struct job *job = action->job = job_new(arena, JOB_ACTION, 2);
    job->output = OUTPUT_NAMED;
    job->parts[0] = (struct part){.name = action->kind, .digest = digest_of(action->command)};
    job->parts[1] = (struct part){.name = "", .digest = digest_of(action->source)};
    return check_text("name", action->name, error);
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
            return error_limit(error, CODE_TOO_LARGE, "a file of this result's", LIMIT_FILE_BYTES);
        total += stamp->kind == STAMP_FILE ? stamp->size : 0;
    }
    return total <= LIMIT_SERVED_BYTES ||
           error_limit(error, CODE_TOO_LARGE, "the files of this result", LIMIT_SERVED_BYTES);
}

bool action_check_progress(struct progress *progress, struct answer *answer, struct arena *arena,
                           struct error *error)
{
    struct outcome *outcome = &progress->outcome;
    struct bytes paths = progress->paths;
    answer->progress = progress;
    progress->arena = arena;
    if (progress->state != PROGRESS_DONE) {
        const char *reason = outcome->message ? outcome->message : "";
        *outcome = (struct outcome){.flags = OUTCOME_VOLATILE, .message = reason, .hint = ""};
        answer->count = 0;
        return check_text("reason", reason, error);
    }
    outcome->message = outcome->hint = "";
    outcome->flags = progress->tied && answer->count ? OUTCOME_SHOWS_FOLDER : 0;
    if (count_paths(paths) != answer->count || (paths.size && paths.data[paths.size - 1]))
        return error_set(error, CODE_BAD_REQUEST, "paths needs a path and a NUL for each stamp");
    if (answer->count > LIMIT_SERVED_PATHS)
        return error_limit(error, CODE_TOO_LARGE, "the paths of this result", LIMIT_SERVED_PATHS);
    return check_sizes(answer, paths, error);
}
