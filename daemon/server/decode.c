#include "daemon/server/decode.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/build/plan.h"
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

/* Sets the outputs of a struct outcome. */
static bool field_outputs(struct decoder *decoder, const struct field *field, cJSON *item,
                          void *out)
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

static bool action_make_job(struct action *action, struct arena *arena, struct error *error)
{
    if (!action->kind || !action->command.data || !action->source.data)
        return error_set(error, CODE_BAD_REQUEST,
                         "the request needs a program, a command and a source");
    if (!kind_name_is_valid(action->kind))
        return error_set(error, CODE_BAD_REQUEST, "program must be %s", KIND_NAME_RULE);
    if (action->look_only && action->store_only)
        return error_set(error, CODE_BAD_REQUEST, "look_only and store_only exclude each other");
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

/* `answer` has the message's stamps. */
static bool action_check_progress(struct progress *progress, struct answer *answer,
                                  struct arena *arena, struct error *error)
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

static word_list op_words = {"build",  "answer",   "ping",   "stats",  "devices", "inspect",
                             "clear",  "stop",     "adopt",  "bring",  "program", "progress",
                             "tenant", "checksum", "export", "import", "shards",  NULL};

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct part *)a)->name, ((const struct part *)b)->name);
}

/* Sorted, since the order of an object's members means nothing, and so must not reach the key. */
static bool field_headers(struct decoder *decoder, const struct field *field, cJSON *item,
                          void *out)
{
    struct input *input = out;
    if (!cJSON_IsObject(item))
        return field_refuse(decoder, field, "an object of names and contents");
    input->headers =
        arena_zeroed(decoder->arena, (size_t)cJSON_GetArraySize(item), sizeof *input->headers);
    for (cJSON *member = item->child; member; member = member->next) {
        struct part *header = &input->headers[input->header_count++];
        header->name = member->string;
        if (!*header->name || strstr(header->name, JSON_NUL))
            return error_set(decoder->error, CODE_BAD_REQUEST,
                             "a header's name is empty, or has a NUL in it");
        if (!field_blob(decoder, &(struct field){.name = header->name}, member, &header->data))
            return false;
    }
    qsort(input->headers, input->header_count, sizeof *input->headers, by_name);
    for (size_t i = 1; i < input->header_count; i++)
        if (by_name(&input->headers[i - 1], &input->headers[i]) == 0)
            return error_set(decoder->error, CODE_BAD_REQUEST, "the header %s is given twice",
                             input->headers[i].name);
    return true;
}

static bool field_input_type(struct decoder *decoder, const struct field *field, cJSON *item,
                             void *out)
{
    struct input *input = out;
    input->typed = true;
    return field_word(decoder, field, item, &input->part.type);
}

static const struct field input_fields[] = {
    {"type", field_input_type, 0, input_type_words},
    {"name", field_text, offsetof(struct input, part.name), NULL},
    {"data", field_blob, offsetof(struct input, part.data), NULL},
    {"options", field_strings, offsetof(struct input, options), NULL},
    {"headers", field_headers, 0, NULL},
    {"names", field_strings, offsetof(struct input, names), NULL},
    {0},
};

static bool field_inputs(struct decoder *decoder, const struct field *field, cJSON *item, void *out)
{
    struct request *request = out;
    if (!cJSON_IsArray(item))
        return field_refuse(decoder, field, "a list");
    size_t count = (size_t)cJSON_GetArraySize(item);
    if (count > LIMIT_INPUTS)
        return error_limit(decoder->error, CODE_TOO_LARGE, "the count of inputs", LIMIT_INPUTS);
    request->inputs = arena_zeroed(decoder->arena, count, sizeof *request->inputs);
    for (cJSON *element = item->child; element; element = element->next) {
        struct input *input = &request->inputs[request->input_count++];
        if (!fields_decode(decoder, input_fields, element, "an input", input))
            return false;
        if (!input->part.data.data)
            return error_set(decoder->error, CODE_BAD_REQUEST, "input %zu has no data",
                             request->input_count);
        if (input->part.name && !*input->part.name)
            input->part.name = NULL;
    }
    return true;
}

static bool add_arch(struct decoder *decoder, const struct field *field, const cJSON *item,
                     struct strings *archs)
{
    uint64_t number;
    if (cJSON_IsString(item))
        strings_add(archs, decoder->arena, item->valuestring);
    else if (json_whole(item, &number))
        strings_add(archs, decoder->arena, arena_printf(decoder->arena, "%lu", number));
    else
        return field_refuse(decoder, field, "a string such as \"sm_90\", or a list of them");
    return archs->count <= LIMIT_ARCHS ||
           error_limit(decoder->error, CODE_TOO_LARGE, "the count of architectures", LIMIT_ARCHS);
}

static bool field_archs(struct decoder *decoder, const struct field *field, cJSON *item, void *out)
{
    if (!cJSON_IsArray(item) || !item->child)
        return add_arch(decoder, field, item, out);
    for (const cJSON *element = item->child; element; element = element->next)
        if (!add_arch(decoder, field, element, out))
            return false;
    return true;
}

static bool field_linker(struct decoder *decoder, const struct field *field, cJSON *item, void *out)
{
    bool known = field_word(decoder, field, item, out);
    *(enum linker *)out += LINKER_NVJITLINK;
    return known;
}

static bool field_toolkit(struct decoder *decoder, const struct field *field, cJSON *item,
                          void *out)
{
    if (!cJSON_IsNumber(item))
        return field_text(decoder, field, item, out);
    *(const char **)out = arena_printf(decoder->arena, "%g", item->valuedouble);
    return true;
}

static bool decode_jit_value(struct decoder *decoder, const struct jit_option *option, cJSON *item,
                             struct jit_value *value)
{
    const struct field field = {.name = option->name, .words = jit_cache_modes};
    uint64_t number;
    switch (option->type) {
    case JIT_NUMBER:
        if (!json_whole(item, &number) || number < option->least || number > option->most)
            return field_refuse(decoder, &field,
                                arena_printf(decoder->arena, "a whole number from %u to %u",
                                             option->least, option->most));
        value->number = (unsigned)number;
        return true;
    case JIT_CHOICE:
        return field_word(decoder, &field, item, &value->number);
    case JIT_LIST:
        return field_strings(decoder, &field, item, &value->list) &&
               ((value->list.count && !strings_have(&value->list, "")) ||
                field_refuse(decoder, &field, "a list of one or more names"));
    default:
        value->number = (unsigned)cJSON_IsTrue(item);
        return cJSON_IsBool(item) || field_refuse(decoder, &field, "true or false");
    }
}

static bool field_jit(struct decoder *decoder, const struct field *field, cJSON *item, void *out)
{
    struct jit_value *jit = out;
    if (!cJSON_IsObject(item))
        return field_refuse(decoder, field, "an object");
    for (cJSON *member = item->child; member; member = member->next) {
        int key = jit_find(member->string);
        if (key < 0) {
            error_set(decoder->error, CODE_BAD_REQUEST, "unknown JIT option '%s'", member->string);
            return error_hint(decoder->error, "cupj-client build --help lists them");
        }
        if (jit[key].given)
            return error_set(decoder->error, CODE_BAD_REQUEST, "the JIT option %s is given twice",
                             member->string);
        jit[key].given = true;
        if (!decode_jit_value(decoder, &jit_options[key], member, &jit[key]))
            return false;
    }
    return true;
}

static bool field_utc_offset(struct decoder *decoder, const struct field *field, cJSON *item,
                             void *out)
{
    enum {
        MOST_SECONDS = 25 * 3600
    };
    struct request *request = out;
    const char *text = "";
    char *end;
    if (!field_text(decoder, field, item, &text))
        return false;
    long seconds = strtol(text, &end, 10);
    request->has_utc_offset = true;
    request->utc_offset = (int32_t)seconds;
    return (*text && !*end && seconds >= -MOST_SECONDS && seconds <= MOST_SECONDS) ||
           field_refuse(decoder, field, "the seconds east of UTC as a string, such as \"-18000\"");
}

static bool field_format(struct decoder *decoder, const struct field *field, cJSON *item, void *out)
{
    const char *format = "";
    if (!field_text(decoder, field, item, &format))
        return false;
    *(bool *)out = strcmp(format, "prometheus") == 0;
    return *(bool *)out || strcmp(format, "json") == 0 ||
           field_refuse(decoder, field, "json or prometheus");
}

#define AT(member) offsetof(struct command, member)
/* clang-format off */
#define FIELDS(...) (const struct field[]){{.name = "id"}, {.name = "op"}, __VA_ARGS__}

static const struct field *const op_fields[OP_COUNT] = {
    [OP_BUILD] = FIELDS({"inputs", field_inputs, AT(build), NULL},
                        {"arch", field_archs, AT(build.archs), NULL},
                        {"raw", field_bool, AT(build.raw), NULL},
                        {"files", field_bool, AT(build.files), NULL},
                        {"cwd", field_text, AT(build.cwd), NULL},
                        {"emit", field_word, AT(build.emit), emit_words},
                        {"jit", field_jit, AT(build.jit), NULL},
                        {"linker", field_linker, AT(build.linker), (word_list){"nvjitlink", "driver", NULL}},
                        {"verify", field_bool, AT(build.verify), NULL},
                        {"device", field_text, AT(build.device), NULL},
                        {"toolkit", field_toolkit, AT(build.toolkit), NULL},
                        {"exact", field_bool, AT(build.exact), NULL},
                        {"tmp", field_text, AT(build.tmp), NULL},
                        {"utc_offset", field_utc_offset, AT(build), NULL},
                        {"dependencies", field_bool, AT(build.dependencies), NULL},
                        {.name = "empty_outputs"}, {0}),
    [OP_ANSWER] = FIELDS({"ask", field_whole, AT(answer.number), NULL},
                         {"stamps", field_blob, AT(stamps), NULL},
                         {"contents", field_blob, AT(contents), NULL},
                         {"results", field_blob, AT(results), NULL}, {0}),
    [OP_PING] = FIELDS({"wait", field_bool, AT(wait), NULL}, {0}),
    [OP_STATS] = FIELDS({"format", field_format, AT(prometheus), NULL}, {0}),
    [OP_DEVICES] = FIELDS({0}),
    [OP_INSPECT] = FIELDS({"data", field_blob, AT(image.part.data), NULL}, {0}),
    [OP_CLEAR] = FIELDS({0}),
    [OP_STOP] = FIELDS({0}),
    [OP_ADOPT] = FIELDS({"library", field_text, AT(library), NULL}, {0}),
    [OP_BRING] = FIELDS({"stamp", field_blob, AT(stamp), NULL},
                        {"path", field_text, AT(offer.path), NULL},
                        {"size", field_whole, AT(offer.size), NULL},
                        {"library", field_blob, AT(files[USER_FILE_LIBRARY]), NULL},
                        {"builtins", field_blob, AT(files[USER_FILE_BUILTINS]), NULL}, {0}),
    [OP_PROGRAM] = FIELDS({"program", field_text, AT(action.kind), NULL},
                          {"name", field_text, AT(action.name), NULL},
                          {"command", field_blob, AT(action.command), NULL},
                          {"source", field_blob, AT(action.source), NULL},
                          {"lease_ms", field_whole, AT(action.lease_ms), NULL},
                          {"look_only", field_bool, AT(action.look_only), NULL},
                          {"store_only", field_bool, AT(action.store_only), NULL},
                          {"raw", field_bool, AT(action.raw), NULL}, {0}),
    [OP_PROGRESS] = FIELDS({"ask", field_whole, AT(answer.number), NULL},
                           {"state", field_word, AT(progress.state), progress_words},
                           {"reason", field_text, AT(progress.outcome.message), NULL},
                           {"paths", field_blob, AT(progress.paths), NULL},
                           {"stamps", field_blob, AT(stamps), NULL},
                           {"tied", field_bool, AT(progress.tied), NULL},
                           {"wall_us", field_whole, AT(progress.outcome.wall_us), NULL},
                           {"cpu_us", field_whole, AT(progress.outcome.cpu_us), NULL},
                           {"outputs", field_outputs, AT(progress.outcome), NULL}, {0}),
    [OP_TENANT] = FIELDS({"secret", field_blob, AT(introduction.secret), NULL},
                         {"alone", field_bool, AT(introduction.alone), NULL},
                         {"seed", field_bool, AT(introduction.has_seed), NULL},
                         {"results", field_bool, AT(introduction.wants_results), NULL}, {0}),
    [OP_CHECKSUM] = FIELDS({"stamp", field_blob, AT(stamp), NULL},
                           {"checksum", field_blob, AT(checksum), NULL}, {0}),
    [OP_EXPORT] = FIELDS({0}),
    [OP_SHARDS] = FIELDS({0}),
    [OP_IMPORT] = FIELDS({"result", field_blob, AT(results), NULL}, {0}),
};
/* clang-format on */

static bool decode_answer(struct command *command, struct arena *arena, struct error *error)
{
    struct answer *answer = &command->answer;
    answer->count = command->stamps.size / sizeof(struct stamp);
    if ((!answer->count && command->op == OP_ANSWER) ||
        command->stamps.size % sizeof(struct stamp) || answer->count > 2 * LIMIT_SERVED_PATHS)
        return error_set(error, CODE_BAD_REQUEST, "stamps must be 48 bytes for each path");
    const struct stamp *stamps = (const void *)command->stamps.data;
    if ((uintptr_t)stamps % _Alignof(struct stamp))
        stamps = (const void *)arena_text(arena, command->stamps);
    answer->stamps = stamps;
    for (size_t i = 0; i < answer->count; i++)
        if (stamps[i].kind >= STAMP_KIND_COUNT || stamps[i].trust > TRUST_TENANT)
            return error_set(error, CODE_BAD_REQUEST, "stamp %zu has an unknown kind or trust",
                             i + 1);
    if (!command->contents.data)
        return true;

    struct reader reader = {command->contents, false};
    struct bytes *contents = arena_zeroed(arena, answer->count, sizeof *contents);
    struct digest *digests = arena_zeroed(arena, answer->count, sizeof *digests);
    for (size_t i = 0; i < answer->count; i++)
        if (stamps[i].kind == STAMP_FILE)
            digests[i] = digest_of(contents[i] = reader_bytes(&reader, stamps[i].size));
    answer->contents = contents;
    answer->digests = digests;
    return reader_done(&reader) ||
           error_set(error, CODE_BAD_REQUEST,
                     "contents does not have the sizes that the stamps give");
}

static struct entry *decode_result(struct bytes result, struct arena *arena)
{
    return entry_give_to(arena, entry_from_result(result));
}

/* A seed is never needed, so what is wrong with it only costs a miss. */
static void decode_seed(struct command *command, struct arena *arena)
{
    struct entries *results = &command->answer.results;
    command->answer.has_results = true;
    struct reader reader = {command->results, false};
    for (size_t i = 0; i < MOST_VARIANTS && reader.left.size; i++)
        if ((results->items[results->count] = decode_result(reader_sized(&reader), arena)))
            results->count++;
}

static bool check_build(struct request *request, struct arena *arena, struct error *error)
{
    size_t headers = 0;
    for (size_t i = 0; i < request->input_count; i++)
        headers += request->inputs[i].header_count;
    if (request->cwd && request->cwd[0] != '/')
        return error_set(error, CODE_BAD_REQUEST, "cwd must be an absolute path");
    if (headers > LIMIT_HEADERS)
        return error_limit(error, CODE_TOO_LARGE, "the count of headers", LIMIT_HEADERS);
    if (!request->input_count)
        return error_set(error, CODE_BAD_REQUEST, "the request has no inputs");
    request->arena = arena;
    return request->exact ? exact_check(request, error) : inputs_check(request, error);
}

static bool decode_image(struct input *image, struct arena *arena, struct error *error)
{
    if (!image->part.data.size)
        return error_set(error, CODE_BAD_REQUEST, "the image is empty, or data is missing");
    image->part.name = "the image";
    image->part.type = input_type_of(image->part.data);
    if (image->part.type == INPUT_CUDA)
        return error_set(error, CODE_BAD_REQUEST,
                         "this is not a cubin, PTX, LTO-IR, fatbin, object or archive");
    return inputs_list(image, arena, error);
}

static bool decode_offer(struct command *command, struct arena *arena, struct error *error)
{
    struct offer *offer = &command->offer;
    struct bytes library = command->files[USER_FILE_LIBRARY];
    struct bytes builtins = command->files[USER_FILE_BUILTINS];
    if (!command->stamp.size || !offer->size || !offer->path || strlen(offer->path) >= PATH_MAX)
        return error_set(error, CODE_BAD_REQUEST,
                         "bring needs a stamp, a size, and a path of under %d bytes", PATH_MAX);
    offer->stamp = digest_of(command->stamp);
    if (offer->size > LIMIT_USER_TOOLKIT_BYTES)
        return error_limit(error, CODE_TOO_LARGE, "NVRTC with its builtins",
                           LIMIT_USER_TOOLKIT_BYTES);
    if (!library.data && !builtins.data)
        return true;
    if (!library.size || !builtins.size || library.size + builtins.size != offer->size)
        return error_set(error, CODE_BAD_REQUEST,
                         "library and builtins must both be there, and add up to size");
    return (offer->user_files = user_files_new(command->files, arena, error)) != NULL;
}

static bool check_secret(struct bytes secret, struct error *error)
{
    if (secret.size > LIMIT_TEXT_BYTES)
        return error_limit(error, CODE_TOO_LARGE, "the secret", LIMIT_TEXT_BYTES);
    return !secret.data || secret.size >= SHORTEST_SECRET ||
           error_set(error, CODE_BAD_REQUEST, "a secret needs %d bytes or more", SHORTEST_SECRET);
}

static bool decode_checksum(struct command *command, struct error *error)
{
    if (!command->stamp.size ||
        (command->checksum.data && command->checksum.size != sizeof(struct digest)))
        return error_set(error, CODE_BAD_REQUEST,
                         "checksum needs a stamp, and may have a checksum of 32 digits");
    command->offer.stamp = digest_of(command->stamp);
    return true;
}

int decode_op(const struct message *message)
{
    return word_find(op_words, json_text(message->json, "op"));
}

bool decode_command(struct message *message, struct arena *arena, struct command *command,
                    struct error *error)
{
    struct decoder decoder = {message, arena, error};
    const struct field op = {.name = "op", .words = op_words};
    if (!field_word(&decoder, &op, json_member(message->json, "op"), &command->op) ||
        !fields_decode(&decoder, op_fields[command->op], message->json, "the request", command))
        return false;
    switch (command->op) {
    case OP_BUILD:
        return check_build(&command->build, arena, error);
    case OP_ANSWER:
        if (command->results.data)
            decode_seed(command, arena);
        return command->results.data || decode_answer(command, arena, error);
    case OP_IMPORT:
        return (command->entry = decode_result(command->results, arena)) ||
               error_set(error, CODE_BAD_REQUEST, "result is not one that export has given");
    case OP_PROGRAM:
        return action_make_job(&command->action, arena, error);
    case OP_PROGRESS:
        return decode_answer(command, arena, error) &&
               action_check_progress(&command->progress, &command->answer, arena, error);
    case OP_INSPECT:
        return decode_image(&command->image, arena, error);
    case OP_ADOPT:
        return (command->library && command->library[0] == '/') ||
               error_set(error, CODE_BAD_REQUEST, "library must be an absolute path");
    case OP_BRING:
        return decode_offer(command, arena, error);
    case OP_TENANT:
        return check_secret(command->introduction.secret, error);
    case OP_CHECKSUM:
        return decode_checksum(command, error);
    default:
        return true;
    }
}
