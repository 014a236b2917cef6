#include "client/preload/tools/command.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/base/files.h"
#include "client/lib/status.h"
#include "client/preload/tools/probe.h"
#include "util/text.h"

/* Change it when a fix could change a result, or what a probe finds. */
#define KEY_VERSION "2"
#define QUOTES "\"'\\"

/* An option as it was given. */
struct given {
    const struct option *option;
    struct bytes name;
    const char *value; /* or "" */
};

/* What the options add up to. */
struct meaning {
    const char *extension, *output, *dependency_file; /* or NULL */
    bool makes_dependencies, makes_object;
    bool records_paths;   /* so the names of the inputs are part of the key */
    bool keeps_all_names; /* and so is the output's: units that are linked later must not share
                             internal names */
};

static const struct option source_option = {"", EFFECT_PATH, NULL};

#define EACH_OPTION(given, command)                                                                \
    for (const struct given *given = (const void *)buffer_bytes(&(command)->options).data;         \
         (const char *)given < buffer_bytes(&(command)->options).data + (command)->options.size;   \
         given++)

static const struct option *find_option(const struct option *option, struct bytes name,
                                        bool *takes_value)
{
    for (; option->names; option++) {
        for (const char *at = option->names; *at; at += strspn(at, "= ")) {
            struct bytes known = {at, strcspn(at, "= ")};
            at += known.size;
            *takes_value = *at == '=';
            if (bytes_equal(known, name))
                return option;
        }
    }
    return NULL;
}

/* As in -Idir and -O3. There is no -ofile. */
static bool has_value_attached(const char *word)
{
    return word[1] && word[2] &&
           (strchr("IDUL", word[1]) || (strchr("Otm", word[1]) && isdigit((uint8_t)word[2])));
}

/* Takes the option that `*words` starts with, and its value. False if it is not known, or lacks
 * its value. */
static bool take_option(const struct option *options, char ***words, struct given *given)
{
    const char *word = *(*words)++, *name = word + (word[1] == '-' ? 2 : 1);
    bool takes_value;
    *given = (struct given){.name = {name, strcspn(name, "=")}, .value = ""};
    given->option = find_option(options, given->name, &takes_value);
    if (!given->option && has_value_attached(word)) {
        given->name.size = 1;
        given->value = name + 1;
        return (given->option = find_option(options, given->name, &takes_value));
    }
    bool has_equals = name[given->name.size];
    if (!given->option || !takes_value)
        return given->option && !has_equals;
    if (!has_equals && !**words)
        return false;
    given->value = has_equals ? name + given->name.size + 1 : *(*words)++;
    return true;
}

static void add_word(struct command *command, const char *word)
{
    buffer_add(&command->words, &word, sizeof word);
}

static void add_words_of(struct command *command, char *text)
{
    for (char *word; (word = strtok_r(text, WHITE_SPACE, &text));)
        add_word(command, word);
}

static const char *variable(const char *name)
{
    const char *value = name ? secure_getenv(name) : NULL;
    return value ? value : "";
}

static bool gather_words(struct command *command, struct error *error)
{
    const struct tool *tool = command->tool;
    const char *before = variable(tool->options_before);
    const char *after = variable(tool->options_after);
    if (strpbrk(before, QUOTES) || strpbrk(after, QUOTES))
        return error_set(error, CODE_BAD_REQUEST, "%s has quotes",
                         strpbrk(before, QUOTES) ? tool->options_before : tool->options_after);
    struct buffer *text = &command->extra_text;
    buffer_add_string(text, before);
    buffer_add_string(text, after);
    if (text->failed)
        return error_no_memory(error);
    add_words_of(command, text->data);
    for (char **word = command->invocation->words + 1; *word; word++)
        add_word(command, *word);
    add_words_of(command, text->data + strlen(before) + 1);
    add_word(command, NULL);
    return !command->words.failed || error_no_memory(error);
}

static bool read_options(struct command *command, struct error *error)
{
    for (char **words = (char **)(void *)command->words.data; *words;) {
        const char *word = *words;
        struct given given = {&source_option, bytes_of(""), word};
        if (word[0] == '-' && !take_option(command->tool->options, &words, &given))
            return error_set(error, CODE_BAD_REQUEST, "cupj does not know the option %s", word);
        if (word[0] != '-' && command->source)
            return error_set(error, CODE_BAD_REQUEST, "it has more than one input");
        if (word[0] != '-')
            command->source = *words++;
        buffer_add(&command->options, &given, sizeof given);
    }
    return !command->options.failed || error_no_memory(error);
}

/* Whether the options for another program, which commas or blanks part, have one that starts so. */
static bool passes(const struct given *given, const char *start)
{
    for (const char *at = given->value; (at = strstr(at, start)); at++)
        if (at == given->value || strchr(", =\"", at[-1]))
            return true;
    return false;
}

static struct meaning interpret(const struct command *command)
{
    struct meaning meaning = {.keeps_all_names = command->tool->ignores == IGNORE_NOTHING};
    EACH_OPTION (given, command) {
        switch (given->option->effect) {
        case EFFECT_PHASE:
            meaning.extension = given->option->extension;
            meaning.makes_object = strcmp(meaning.extension, ".o") == 0;
            meaning.keeps_all_names |= bytes_equal(given->name, bytes_of("dc")) ||
                                       bytes_equal(given->name, bytes_of("device-c"));
            break;
        case EFFECT_OUTPUT:
            meaning.output = given->value;
            break;
        case EFFECT_DEPENDENCIES:
            meaning.makes_dependencies = true;
            break;
        case EFFECT_DEPENDENCY_FILE:
            meaning.dependency_file = given->value;
            break;
        case EFFECT_RECORDS_PATHS:
            meaning.records_paths = true;
            break;
        case EFFECT_LINKED_LATER:
            meaning.keeps_all_names |= strcmp(given->value, "false") != 0;
            break;
        case EFFECT_TARGET:
            meaning.keeps_all_names |= strstr(given->value, "lto") != NULL;
            break;
        case EFFECT_PASSED:
            meaning.keeps_all_names |= passes(given, "-c") || passes(given, "--compile-only");
            break;
        default:
            break;
        }
    }
    /* The internal names of an object carry a hash of its source's path. */
    meaning.records_paths |= meaning.keeps_all_names || meaning.makes_object;
    return meaning;
}

static void name_after(char path[PATH_MAX], const char *model, const char *extension)
{
    const char *dot = strrchr(basename(model), '.');
    snprintf(path, PATH_MAX, "%.*s%s", (int)(dot ? dot - model : PATH_MAX), model, extension);
}

/* Some of the programs write through a link, and others replace it. */
static bool may_write(const char *path, const struct stamp *source, struct error *error)
{
    struct stat status;
    if (strcmp(path, "-") != 0 && strlen(path) < PATH_MAX - 1 &&
        (lstat(path, &status) != 0 ||
         (S_ISREG(status.st_mode) && status.st_nlink == 1 &&
          (status.st_ino != source->inode || status.st_dev != source->device))))
        return true;
    return error_set(error, CODE_BAD_REQUEST, "the output %s is not a file of its own", path);
}

static bool name_files(struct command *command, const struct meaning *meaning, struct error *error)
{
    if (!command->source || (!command->tool->output && !meaning->extension))
        return error_set(error, CODE_BAD_REQUEST, "it is not a compile of one source");
    if ((meaning->output && !*meaning->output) ||
        (meaning->dependency_file && !*meaning->dependency_file))
        return error_set(error, CODE_BAD_REQUEST, "an output has an empty name");
    command->replaces_code = meaning->makes_object;
    char *code = command->files[TOOL_CODE], *dependencies = command->files[TOOL_DEPENDENCIES];
    if (meaning->output || !meaning->extension)
        snprintf(code, PATH_MAX, "%s", meaning->output ? meaning->output : command->tool->output);
    else
        name_after(code, basename(command->source), meaning->extension);
    if (meaning->makes_dependencies && meaning->dependency_file)
        snprintf(dependencies, PATH_MAX, "%s", meaning->dependency_file);
    else if (meaning->makes_dependencies)
        name_after(dependencies, code, ".d");

    struct stamper stamper = stamper_new(error);
    stamper.contents = &command->text;
    struct stamp source = stamper_take(&stamper, command->source);
    if (source.kind != STAMP_FILE)
        return error_set(error, CODE_BAD_REQUEST, "%s is no readable file, or is too large",
                         command->source);
    return may_write(code, &source, error) && may_write(dependencies, &source, error);
}

/* Where a plain run would fail, or hand a shell or fatbinary more than a path, a hit must not
 * succeed. */
static bool check_temporary_folder(const struct command *command, struct error *error)
{
    const char *folder = probe_temporary_folder();
    struct stat status;
    return (stat(folder, &status) == 0 && S_ISDIR(status.st_mode) &&
            access(folder, R_OK | W_OK | X_OK) == 0 &&
            !(command->tool->runs_shell && strpbrk(folder, WHITE_SPACE "\"#$&'()*,;<=>?[\\`{|"))) ||
           error_set(
               error, CODE_BAD_REQUEST,
               "the temporary folder \"%s\" is missing or not writable, or has an unusual name",
               folder);
}

/* A `run` under another `run` may have added the preload of a second installation. */
static void gather_preloads(struct command *command)
{
    const char *list = secure_getenv("LD_PRELOAD");
    while (list && *(list += strspn(list, " :"))) {
        struct bytes item = {list, strcspn(list, " :")};
        if (!bytes_equal(item, bytes_of(command->invocation->preload)) &&
            !bytes_contain(item, "libcupj-preload.so"))
            buffer_printf(&command->preloads, ":%.*s", (int)item.size, item.data);
        list += item.size;
    }
}

static bool may_be_random(const struct given *given, const struct meaning *meaning)
{
    enum effect effect = given->option->effect;
    if (effect == EFFECT_OUTPUT || effect == EFFECT_DEPENDENCY_FILE)
        return !meaning->keeps_all_names;
    return effect == EFFECT_PATH && !meaning->records_paths;
}

static bool is_left_out(const struct command *command, const struct given *given)
{
    return given->option->effect == EFFECT_OUTPUT && command->names.output;
}

/* The host compiler makes other names from an object's, as for -fprofile-use. And nvcc hands the
 * name to a shell. */
static bool may_leave_out_output(const struct meaning *meaning)
{
    return meaning->output && !meaning->keeps_all_names && !meaning->makes_dependencies &&
           !meaning->makes_object && !strpbrk(meaning->output, "$`\"\\");
}

/* Without __FILE__ and headers, the whole path of the input may be random. */
static void find_names(struct command *command, const struct meaning *meaning)
{
    struct names *names = &command->names;
    if (may_leave_out_output(meaning))
        names->output = meaning->output;
    if (!command_may_include(command) && !meaning->records_paths &&
        !names_add(names, command->source))
        names_find(names, command->source, command->cwd);
    if (command_may_include(command) && !meaning->records_paths) {
        names_find(names, command->cwd, "");
        names_find(names, command->real_cwd, "");
    }
    EACH_OPTION (given, command)
        if (command_may_include(command) && may_be_random(given, meaning) &&
            !is_left_out(command, given))
            names_find(names, given->value, command->cwd);

    EACH_OPTION (given, command)
        if (!may_be_random(given, meaning))
            names_drop(names, bytes_of(given->value));
    if (meaning->records_paths) {
        names_drop(names, bytes_of(command->cwd));
        names_drop(names, bytes_of(command->real_cwd));
    }
    names_drop(names, bytes_of(command->invocation->path));
    names_drop(names, buffer_bytes(&command->text));
    if (command_may_include(command) && !meaning->records_paths)
        command->input_names = (1U << names->count) - 1;
}

static void add_to_key(struct command *command, struct bytes text)
{
    names_mask(&command->names, text, &command->key);
    buffer_add_char(&command->key, '\0');
}

/* The names' lengths count for a preprocessor, so that sizeof(__FILE__) is right. */
static void make_key(struct command *command, const struct meaning *meaning)
{
    add_to_key(command, bytes_of(KEY_VERSION));
    add_to_key(command, bytes_of(command->invocation->path));
    add_to_key(command, bytes_of(command->invocation->words[0]));
    add_to_key(command, buffer_bytes(&command->preloads));
    if (command_may_include(command) || meaning->records_paths) {
        add_to_key(command, bytes_of(command->cwd));
        add_to_key(command, bytes_of(command->real_cwd));
    }
    for (char **word = (char **)(void *)command->words.data; *word; word++) {
        const char *output = command->names.output;
        bool has_output = output && output >= *word && output <= strchr(*word, '\0');
        add_to_key(command,
                   has_output ? (struct bytes){*word, (size_t)(output - *word)} : bytes_of(*word));
    }
    for (size_t i = 0; command_may_include(command) && i < command->names.count; i++)
        buffer_add_u32(&command->key, (uint32_t)command->names.items[i].size);
    /* The temporary files of a plain run may be too large for it. */
    struct rlimit file_size;
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && file_size.rlim_cur != RLIM_INFINITY)
        buffer_add(&command->key, &file_size.rlim_cur, sizeof file_size.rlim_cur);
}

bool command_parse(struct command *command, const struct invocation *invocation,
                   struct error *error)
{
    *command = (struct command){.invocation = invocation, .tool = invocation->tool};
    if (!gather_words(command, error) || !read_options(command, error))
        return false;
    struct meaning meaning = interpret(command);
    if (!name_files(command, &meaning, error) || !check_temporary_folder(command, error))
        return false;
    if (!folder_current(command->cwd) || !getcwd(command->real_cwd, PATH_MAX))
        return error_set(error, CODE_BAD_REQUEST, "the current folder has no name: %m");
    gather_preloads(command);
    find_names(command, &meaning);
    make_key(command, &meaning);
    return !(command->key.failed || command->preloads.failed) || error_no_memory(error);
}

void command_free(struct command *command)
{
    struct buffer *buffers[] = {&command->text,       &command->preloads, &command->key,
                                &command->extra_text, &command->words,    &command->options};
    for (size_t i = 0; i < COUNT(buffers); i++)
        buffer_free(buffers[i]);
}
