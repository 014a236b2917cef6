#include "client/preload/tools/result.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static word_list output_names = {"code", "dependencies", "stdout", "stderr", "fields", NULL};

/* These sections have a file's folder apart from its name, or compressed. */
static word_list path_sections = {".debug_line", ".zdebug_line", ".gnu.lto_", NULL};
/* Calls of the host's functions that take a __FILE__ as a pointer, and whose bodies the compiler
 * does not see. FlashInfer's checks make this one. */
static word_list path_takers = {"TVMFFIBacktrace(\"", NULL};

static bool has_any(struct bytes text, word_list words)
{
    while (*words && !bytes_contain(text, *words))
        words++;
    return *words;
}

/* A temporary file is named after the source. */
static place_set search_temporary_names(struct notes *notes, struct bytes text)
{
    if (!bytes_contain(text, TEMPORARY_MARK))
        return 0;
    if (bytes_contain(text, "/" TEMPORARY_MARK) || has_any(text, path_sections))
        notes_add(notes, PROBE_VARIABLE, "TMPDIR");
    return AT(PLACE_NAME);
}

/* Returns the places in those calls, and blanks them. */
static place_set take_passed_paths(const struct places *places, struct buffer *text)
{
    place_set found = 0;
    char *end = text->data + text->size;
    for (const char *const *taker = path_takers; *taker; taker++) {
        for (char *at = text->data;
             (at = memmem(at, (size_t)(end - at), *taker, strlen(*taker)));) {
            at += strlen(*taker);
            size_t size = strcspn(at, "\"\\\n");
            if (!text_starts_with(at + size, "\","))
                continue;
            found |= places_in_text(places, (struct bytes){at, size});
            memset(at, ' ', size);
        }
    }
    return found;
}

/* As in `# 12 "k.h" 3`. */
static bool names_unread_file(struct notes *notes, struct bytes marker)
{
    const char *first = memchr(marker.data, '"', marker.size);
    const char *last = memrchr(marker.data, '"', marker.size);
    char path[PATH_MAX];
    if (first == last || first[1] == '<')
        return false;
    snprintf(path, sizeof path, "%.*s", (int)(last - first) - 1, first + 1);
    return !notes_has_included(notes, path);
}

/* A kernel may have the letters of a __FILE__ in its instructions, where no search finds them.
 * Returns whether a #line gives a name of its own, which may look like any place. */
static bool search_preprocessed(struct result *result, const struct findings *findings,
                                struct buffer *whole)
{
    const struct command *command = findings->command;
    struct buffer tokens = {0};
    bool renames = false, asks_for_paths = text_has_path_builtin(buffer_text(whole), &tokens);
    struct bytes text = buffer_bytes(whole);
    while (text.size) {
        struct bytes line = bytes_take_line(&text);
        if (bytes_start_with(line, "# ")) {
            renames = renames || names_unread_file(findings->notes, line);
        } else {
            buffer_add_bytes(&tokens, line);
            buffer_add_char(&tokens, '\n');
        }
    }
    buffer_add_char(&tokens, '\0');
    if (tokens.failed || strlen(tokens.data) + 1 != tokens.size || asks_for_paths) {
        result->ties |= AT_INPUTS;
    } else {
        place_set passed = take_passed_paths(&command->places, &tokens);
        result->loose_ties |= command->replaces_code ? passed : 0;
        result->ties |= places_widen(places_in_text(&command->places, buffer_bytes(&tokens)));
    }
    buffer_free(&tokens);
    return renames;
}

/* The host compiler may hash the name of an unnamed namespace, as in __PRETTY_FUNCTION__. Each
 * source ends by defining a macro for that name, which does not count. */
static place_set search_host_source(struct fields *fields, struct bytes text)
{
    static const char definition[] = "\n#define _NV_ANON_NAMESPACE ";
    const char *end = memmem(text.data, text.size, definition, strlen(definition));
    return fields_learn_module(
        fields, (struct bytes){text.data, end ? (size_t)(end - text.data) : text.size});
}

/* The stages need the id even if the code does not show it. */
static place_set read_module(struct fields *fields, struct bytes text)
{
    place_set shown = fields->shown, ties = fields_learn_module(fields, text);
    fields->shown = shown;
    return *fields->module && bytes_start_with(text, fields->module) ? ties : AT_ALL;
}

void result_search_ahead(struct result *result, struct findings *findings, const struct run *run)
{
    struct buffer copy = {0};
    for (size_t i = 0; i < run->notes->count && findings->command->ties != AT_ALL; i++) {
        struct note *note = notes_at(run->notes, i);
        copy.size = 0;
        if (!note || note->is_searched || fnmatch("*.ii", note->name, 0) != 0 ||
            !temporary_copy(note, run->notes_fd, &copy))
            continue;
        note->is_searched = result->is_preprocessed = true;
        result->renames |= search_preprocessed(result, findings, &copy);
    }
    if (copy.failed)
        notes_refuse(run->notes, "out of memory");
    buffer_free(&copy);
    findings_search_ahead(findings);
}

/* They show what the final code no longer does. */
static void search_temporaries(struct result *result, const struct run *run)
{
    struct fields *fields = &result->fields;
    struct buffer copy = {0};
    for (size_t i = 0; i < run->notes->count; i++) {
        const struct note *note = notes_at(run->notes, i);
        copy.size = 0;
        if (!note || note->is_searched || !temporary_copy(note, run->notes_fd, &copy))
            continue;
        struct bytes text = buffer_bytes(&copy);
        bool is_code = fnmatch("*.@(ptx|cubin)", note->name, FNM_EXTMATCH) == 0;
        result->ties |= is_code ? search_temporary_names(run->notes, text) : 0;
        if (result->ties == AT_ALL)
            continue;
        if (is_code) {
            result->ties |= code_is_open(text) ? fields_learn(fields, text) : AT_ALL;
        } else if (fnmatch("*.module_id", note->name, 0) == 0) {
            result->ties |= read_module(fields, text);
        } else if (fnmatch("*.cudafe1.*", note->name, 0) == 0) {
            result->ties |= search_host_source(fields, text);
        }
    }
    if (copy.failed)
        notes_refuse(run->notes, "out of memory");
    if (command_may_include(fields->command) && !result->is_preprocessed)
        result->ties = AT_ALL;
    buffer_free(&copy);
}

static void search_code(struct result *result)
{
    const struct command *command = result->fields.command;
    struct bytes code = buffer_bytes(&result->outputs[TOOL_CODE]);
    result->ties |= search_temporary_names(result->fields.notes, code);
    if (result->ties == AT_ALL)
        return;
    if (code_is_open(code)) {
        result->ties |= fields_learn(&result->fields, code);
        return;
    }
    result->ties |= fields_learn_module(&result->fields, code);
    result->loose_ties |= places_in_code(&command->places, code);
    if (!command->packs_code)
        result->loose_ties |= AT(PLACE_TIMES);
    if (bytes_contain(code, ".debug_info"))
        result->loose_ties = AT_ALL;
}

static void mask_text(struct result *result, int output, struct bytes text)
{
    const struct command *command = result->fields.command;
    result->ties |= places_mask_text(&command->places, text, &result->outputs[output]) |
                    search_temporary_names(result->fields.notes, text);
    if (output != TOOL_DEPENDENCIES)
        result->ties |= places_in_code(&command->places, text) & AT(PLACE_OUTPUT);
    if (result->ties != AT_ALL && command_may_include(command))
        result->ties |= fields_learn_module(&result->fields, text);
}

/* The target is the output, or what -MT says, or else is named after the source. */
static void mask_dependencies(struct result *result, struct bytes text)
{
    struct bytes output = result->fields.command->places.items[PLACE_OUTPUT];
    struct bytes rest = bytes_after(text, output.size);
    if (output.size && bytes_start_with(rest, " :") &&
        memcmp(text.data, output.data, output.size) == 0) {
        places_add_placeholder(PLACE_OUTPUT, &result->outputs[TOOL_DEPENDENCIES]);
        text = rest;
    } else if (text.size) {
        result->ties |= AT(PLACE_NAME) | AT(PLACE_OUTPUT);
    }
    mask_text(result, TOOL_DEPENDENCIES, text);
}

/* A compiler words its messages for a terminal in another way. And only one pipe for both streams
 * keeps their order. */
static void note_streams(const struct run *run)
{
    bool has_out = run->logs[0].size, has_err = run->logs[1].size;
    if (has_out)
        notes_add(run->notes, PROBE_STREAM, "1");
    if (has_err)
        notes_add(run->notes, PROBE_STREAM, "2");
    if (has_err && (has_out || probe_streams_are_one()))
        notes_add(run->notes, PROBE_STREAM, "both");
}

static bool is_whole(const struct run *run, struct error *error)
{
    if (run->notes->refusing)
        return error_set(error, CODE_UNAVAILABLE, "%s", run->notes->refusal);
    if (run->status != 0)
        return error_set(error, CODE_COMPILE_FAILED, "it failed");
    if (run->notes->untraced)
        return error_set(error, CODE_UNAVAILABLE,
                         "it runs a program that cannot be traced, such as a static one");
    return !(run->logs[0].failed || run->logs[1].failed) || error_no_memory(error);
}

static bool read_file(const struct run *run, enum tool_file file, struct buffer *out,
                      struct error *error)
{
    const char *path = run->notes->outputs[file].path;
    return !*path ||
           (run->notes->outputs[file].is_closed && buffer_read_file(out, path, LIMIT_FILE_BYTES) &&
            out->size &&
            checksum_equal(checksum_of(buffer_bytes(out)), run->notes->outputs[file].checksum)) ||
           error_set(error, CODE_UNAVAILABLE,
                     "%s is empty, too large, or not as the compiler left it", path);
}

/* Code that is not open is served as it is, and so only where its fields would be the same. */
static void settle_fields(struct result *result)
{
    const struct fields *fields = &result->fields;
    result->ties |= fields->shown & AT(PLACE_NAME);
    if (fields->command->replaces_code)
        result->ties |= fields->shown & AT(PLACE_OUTPUT_NAME);
    if (fields->files.size && result->renames)
        result->ties = AT_ALL;
    if (!code_is_open(buffer_bytes(&result->outputs[TOOL_CODE])))
        result->loose_ties |= fields->shown;
    if (result->ties != AT_ALL)
        fields_save(fields, &result->outputs[RESULT_FIELDS]);
}

bool result_gather(struct result *result, struct findings *findings, const struct run *run,
                   struct error *error)
{
    const struct command *command = findings->command;
    struct buffer dependencies = {0};
    result->fields = (struct fields){.command = command, .notes = run->notes};
    result->ties |= run->notes->records_places ? AT_ALL : command->ties;
    error->code = CODE_OK;
    if (is_whole(run, error) && read_file(run, TOOL_CODE, &result->outputs[TOOL_CODE], error) &&
        read_file(run, TOOL_DEPENDENCIES, &dependencies, error)) {
        result_search_ahead(result, findings, run);
        search_temporaries(result, run);
        search_code(result);
        mask_dependencies(result, buffer_bytes(&dependencies));
        mask_text(result, RESULT_STDOUT, buffer_bytes(&run->logs[0]));
        mask_text(result, RESULT_STDERR, buffer_bytes(&run->logs[1]));
        note_streams(run);
        settle_fields(result);
        result->ties |= findings_search(findings);
    }
    buffer_free(&dependencies);
    return error->code == CODE_OK && is_whole(run, error);
}

static struct bytes output_of(const cupj_action *action, const char *name)
{
    struct bytes output = {0};
    output.data = cupj_action_output(action, name, &output.size);
    return output;
}

bool result_gather_finished(struct result *result, struct findings *findings, const struct run *run,
                            const cupj_action *stages, struct error *error)
{
    result->fields = (struct fields){.command = findings->command, .notes = run->notes};
    result->ties = AT_ALL;
    const struct places *places = &findings->command->places;
    bool agrees = true;
    for (int i = TOOL_CODE + 1; i < RESULT_FIELDS && agrees; i++) {
        /* The last stages must print what they did the first time, which a column need not be. */
        struct bytes printed =
            i < RESULT_STDOUT ? bytes_of("") : buffer_bytes(&run->logs[i - RESULT_STDOUT]);
        struct buffer text = {0};
        agrees =
            result_take_output(stages, output_names[i], findings->command, places, NULL, &text) &&
            memmem(buffer_text(&text), text.size, printed.data, printed.size);
        places_mask_text(places, buffer_bytes(&text), &result->outputs[i]);
        buffer_free(&text);
    }
    return agrees && is_whole(run, error) &&
           read_file(run, TOOL_CODE, &result->outputs[TOOL_CODE], error);
}

bool result_add(const struct result *result, struct findings *findings, bool with_code,
                cupj_action *action, struct error *error)
{
    const struct buffer *outputs = result->outputs;
    for (int i = with_code ? TOOL_CODE : TOOL_CODE + 1; i < RESULT_OUTPUT_COUNT; i++) {
        if (outputs[i].failed)
            return error_no_memory(error);
        bool is_unused =
            i == RESULT_FIELDS && with_code && !code_is_open(buffer_bytes(&outputs[TOOL_CODE]));
        cupj_action_add_output(action, output_names[i], outputs[i].data,
                               is_unused ? 0 : outputs[i].size);
    }
    return findings_list(findings, result->ties | (with_code ? result->loose_ties : 0),
                         outputs[RESULT_STDOUT].size || outputs[RESULT_STDERR].size, action, error);
}

void result_free(struct result *result)
{
    for (int i = 0; i < RESULT_OUTPUT_COUNT; i++)
        buffer_free(&result->outputs[i]);
    fields_free(&result->fields);
}

bool result_take_output(const cupj_action *action, const char *name, const struct command *command,
                        const struct places *places, struct notes *notes, struct buffer *out)
{
    struct bytes output = output_of(action, name);
    if (output.data && places)
        places_unmask(places, output, out);
    else if (output.data)
        buffer_add_bytes(out, output);
    return output.data &&
           fields_rewrite(output_of(action, output_names[RESULT_FIELDS]), command, notes, out);
}

bool result_replay(const struct command *command, const cupj_action *action, bool with_code)
{
    struct buffer outputs[RESULT_FIELDS] = {0};
    int first = with_code ? TOOL_CODE : TOOL_CODE + 1;
    bool done = true;
    for (int i = first; i < RESULT_FIELDS && done; i++)
        done = result_take_output(action, output_names[i], command,
                                  i == TOOL_CODE ? NULL : &command->places, NULL, &outputs[i]);
    if (done && with_code && command->replaces_code)
        unlink(command->files[TOOL_CODE]);
    for (int i = TOOL_FILE_COUNT - 1; i >= first && done; i--)
        done =
            !command->files[i][0] || bytes_write_file(command->files[i], buffer_bytes(&outputs[i]));
    if (done) {
        bytes_write(STDOUT_FILENO, buffer_bytes(&outputs[RESULT_STDOUT]));
        bytes_write(STDERR_FILENO, buffer_bytes(&outputs[RESULT_STDERR]));
    }
    for (int i = 0; i < RESULT_FIELDS; i++)
        buffer_free(&outputs[i]);
    return done;
}
