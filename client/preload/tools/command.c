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
#include "util/text.h"

/* Change it when a fix could change a result, or what a probe finds. */
#define KEY_VERSION "3"
#define QUOTES "\"'\\"
/* nvcc makes longer names from a source's. */
#define LONGEST_NAME 128

/* An option as it was given. */
struct given {
    const struct option *option;
    const char *word;
    const char *value; /* or "" */
};

/* What the options add up to. */
struct meaning {
    const char *extension, *output, *dependency_file; /* or NULL */
    bool makes_dependencies, keeps_places;
};

static const struct option source_option = {"", EFFECT_PATH, NULL};

#define EACH_OPTION(given, command)                                                                \
    for (const struct given *given = (const void *)buffer_bytes(&(command)->options).data;         \
         (const char *)given < buffer_bytes(&(command)->options).data + (command)->options.size;   \
         given++)

/* `mark` gets what follows the name in its list. */
static const struct option *find_option(const struct option *option, struct bytes name,
                                        bool by_start, char *mark)
{
    for (; option->names; option++) {
        for (const char *at = option->names; *at; at += strspn(at, "=* ")) {
            struct bytes known = {at, strcspn(at, "=* ")};
            at += known.size;
            *mark = *at;
            if (by_start ? *at == '*' && strncmp(name.data, known.data, known.size) == 0
                         : *at != '*' && bytes_equal(known, name))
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
    const char *word = *(*words)++, *start = word + (word[1] == '-' ? 2 : 1);
    struct bytes name = {start, strcspn(start, "=")};
    char mark;
    *given = (struct given){find_option(options, name, false, &mark), word, ""};
    if (!given->option && has_value_attached(word)) {
        given->value = start + 1;
        return (given->option = find_option(options, (struct bytes){start, 1}, false, &mark));
    }
    if (!given->option)
        return word[1] != '-' && (given->option = find_option(options, name, true, &mark));
    bool has_equals = start[name.size];
    if (mark != '=')
        return !has_equals;
    if (!has_equals && !**words)
        return false;
    given->value = has_equals ? start + name.size + 1 : *(*words)++;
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
        struct given given = {&source_option, word, word};
        if (word[0] == '-' && !take_option(command->tool->options, &words, &given))
            return error_set(error, CODE_BAD_REQUEST, "cupj does not know the option %s", word);
        if (given.option->effect == EFFECT_DECLINED)
            return error_set(error, CODE_BAD_REQUEST, "%s %s", word, given.option->detail);
        if (word[0] != '-' && command->source)
            return error_set(error, CODE_BAD_REQUEST, "it has more than one input");
        if (word[0] != '-')
            command->source = *words++;
        buffer_add(&command->options, &given, sizeof given);
    }
    return !command->options.failed || error_no_memory(error);
}

static struct meaning interpret(const struct command *command)
{
    struct meaning meaning = {.keeps_places = command->tool->ignores == IGNORE_NOTHING};
    EACH_OPTION (given, command) {
        switch (given->option->effect) {
        case EFFECT_PHASE:
        case EFFECT_OPAQUE_PHASE:
            meaning.extension = given->option->detail;
            meaning.keeps_places |= given->option->effect == EFFECT_OPAQUE_PHASE;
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
        case EFFECT_KEEPS_PLACES:
            meaning.keeps_places |= strcmp(given->value, "false") != 0;
            break;
        case EFFECT_TARGET:
            meaning.keeps_places |= strstr(given->value, "lto") != NULL;
            break;
        default:
            break;
        }
    }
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
    const char *extension = meaning->extension ? meaning->extension : "";
    command->replaces_code = strcmp(extension, ".o") == 0;
    command->packs_code = command->replaces_code || strcmp(extension, ".fatbin") == 0;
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
    if (source.kind != STAMP_FILE || !realpath(command->source, command->real_source))
        return error_set(error, CODE_BAD_REQUEST, "%s is no readable file, or is too large",
                         command->source);
    return may_write(code, &source, error) && may_write(dependencies, &source, error);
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

const char *command_below_cwd(const struct command *command, const char *path)
{
    return text_starts_with(path, command->cwd_prefix) ? path + strlen(command->cwd_prefix) : NULL;
}

static struct bytes folder_of(const char *path)
{
    size_t size = (size_t)(basename(path) - path);
    return (struct bytes){path, size ? size - 1 : 0};
}

static bool may_move(const char *path, const struct meaning *meaning)
{
    return path_is_spelled_alike(bytes_of(path), false, meaning->makes_dependencies);
}

/* Some programs tidy a path, and then no search would find it. */
static bool is_tidy(struct bytes folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/", (int)folder.size, folder.data);
    return !strstr(path, "//") && !strstr(path, "/./") && !strstr(path, "/../");
}

static bool is_path(enum effect effect)
{
    return effect == EFFECT_PATH || effect == EFFECT_DEPENDENCY_TARGET;
}

static void find_random_places(struct command *command, const struct meaning *meaning)
{
    struct places *places = &command->places;
    size_t next = PLACE_RANDOM;
    EACH_OPTION (given, command) {
        if (!is_path(given->option->effect) || next == PLACE_NAME ||
            places_find(places, given->value) >= 0)
            continue;
        struct bytes start = path_random_start(given->value, command->cwd);
        if (path_is_spelled_alike(start, false, meaning->makes_dependencies) && is_tidy(start))
            places->items[next++] = start;
    }
}

/* A relative folder is the same anywhere, unless it has a random name. */
static void find_places(struct command *command, const struct meaning *meaning)
{
    const char *source = command->source, *real = command->real_source;
    struct bytes *items = command->places.items, folder = folder_of(source);
    if (meaning->keeps_places || !may_move(source, meaning) ||
        strlen(basename(source)) > LONGEST_NAME ||
        (command_may_include(command) &&
         (!may_move(real, meaning) || strcmp(basename(source), basename(real)) != 0 ||
          !is_tidy(folder) || !folder_of(real).size))) {
        command->ties = AT_ALL;
        return;
    }
    items[PLACE_SOURCE] = bytes_of(source);
    items[PLACE_NAME] = bytes_of(basename(source));
    items[PLACE_CWD] = bytes_of(command->cwd);
    items[PLACE_REAL_CWD] = bytes_of(command->real_cwd);
    const char *output = command->files[TOOL_CODE];
    if (may_move(output, meaning))
        items[PLACE_OUTPUT] = bytes_of(output);
    const char *below = command_below_cwd(command, output);
    items[PLACE_OUTPUT_NAME] = bytes_of(below ? below : output);
    if (command_may_include(command)) {
        size_t random = path_random_start(source, command->cwd).size;
        if (source[0] == '/' || (random && random <= folder.size))
            items[PLACE_FOLDER] = folder;
        items[PLACE_REAL_SOURCE] = bytes_of(real);
        items[PLACE_REAL_FOLDER] = folder_of(real);
    }
    find_random_places(command, meaning);
}

static void add_to_key(struct command *command, struct bytes text)
{
    buffer_add_sized(&command->key, text);
}

static void add_path_to_key(struct command *command, const char *path)
{
    command->ties |= places_mask_path(&command->places, path, &command->key);
    buffer_add_char(&command->key, '\0');
}

static void add_option_to_key(struct command *command, const struct given *given)
{
    enum effect effect = given->option->effect;
    struct bytes word = bytes_of(given->word);
    if (given->value >= word.data && given->value <= word.data + word.size)
        word.size = (size_t)(given->value - word.data);
    add_to_key(command, word);
    command->ties |= places_in_text(&command->places, word);
    if (is_path(effect) || effect == EFFECT_OUTPUT) {
        add_path_to_key(command, given->value);
    } else if (effect != EFFECT_DEPENDENCY_FILE) {
        add_to_key(command, bytes_of(given->value));
        command->ties |= places_in_text(&command->places, bytes_of(given->value));
    }
}

/* A generator may copy one source into many folders, beside a header of its settings. Under one key
 * these would wait for each other, and push each other out. */
static void add_neighbours_to_key(struct command *command)
{
    static const char opening[] = "#include \"";
    int folder_size = (int)(basename(command->source) - command->source);
    for (struct bytes rest = buffer_bytes(&command->text); rest.size;) {
        struct bytes line = bytes_take_line(&rest), name = bytes_after(line, strlen(opening));
        const char *end = memchr(name.data, '"', name.size);
        if (!bytes_start_with(line, opening) || !end)
            continue;
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%.*s%.*s", folder_size, command->source,
                 (int)(end - name.data), name.data);
        struct error error = {0};
        struct stamper stamper = stamper_new(&error);
        stamper.contents = &command->key;
        stamper.sums = true;
        stamper_take(&stamper, path);
    }
}

/* How the source is named decides its language, and how a program spells the paths beside it. */
static void add_source_to_key(struct command *command)
{
    const char *name = basename(command->source), *dot = strrchr(name, '.');
    add_to_key(command, bytes_of(dot && !command->replaces_code ? dot : name));
    add_to_key(command, command->places.items[PLACE_FOLDER].size
                            ? bytes_of(command->source[0] == '/' ? "/" : "*")
                            : (struct bytes){command->source, (size_t)(name - command->source)});
    add_path_to_key(command, command->real_source);
    add_neighbours_to_key(command);
    command->ties |= places_in_text(&command->places, buffer_bytes(&command->text));
}

static void make_key(struct command *command)
{
    add_to_key(command, bytes_of(KEY_VERSION));
    add_to_key(command, bytes_of(command->invocation->path));
    add_to_key(command, bytes_of(command->invocation->words[0]));
    add_to_key(command, buffer_bytes(&command->preloads));
    if (command->ties == AT_ALL) {
        add_to_key(command, bytes_of(command->cwd));
        add_to_key(command, bytes_of(command->real_cwd));
    }
    EACH_OPTION (given, command)
        add_option_to_key(command, given);
    add_path_to_key(command, command->files[TOOL_CODE]);
    if (command_may_include(command))
        add_source_to_key(command);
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
    if (!name_files(command, &meaning, error))
        return false;
    if (!folder_current(command->cwd) || !getcwd(command->real_cwd, PATH_MAX))
        return error_set(error, CODE_BAD_REQUEST, "the current folder has no name: %m");
    struct bytes cwd = bytes_of(strcmp(command->cwd, "/") == 0 ? "" : command->cwd);
    snprintf(command->cwd_prefix, sizeof command->cwd_prefix, "%s/",
             is_tidy(cwd) ? cwd.data : "\"");
    gather_preloads(command);
    find_places(command, &meaning);
    make_key(command);
    return !(command->key.failed || command->preloads.failed) || error_no_memory(error);
}

/* cudafe++ escapes what is not ASCII. */
bool command_has_plain_places(const struct command *command)
{
    for (int place = 0; place < PLACE_NAME; place++) {
        struct bytes item = command->places.items[place];
        if (item.size && place != PLACE_OUTPUT && !path_is_spelled_alike(item, true, false))
            return false;
    }
    return command->tool->ignores == IGNORE_FOLDERS && command->ties != AT_ALL &&
           path_is_spelled_alike(bytes_of(probe_temporary_folder()), true, false);
}

void command_add_settings(const struct command *command, struct buffer *out)
{
    buffer_add_string(out, command->invocation->path);
    EACH_OPTION (given, command) {
        enum effect effect = given->option->effect;
        if (given->option != &source_option && effect != EFFECT_OUTPUT &&
            effect != EFFECT_DEPENDENCY_FILE && effect != EFFECT_DEPENDENCY_TARGET) {
            buffer_add_string(out, given->word);
            buffer_add_string(out, given->value);
        }
    }
}

void command_free(struct command *command)
{
    struct buffer *buffers[] = {&command->text,       &command->preloads, &command->key,
                                &command->extra_text, &command->words,    &command->options};
    for (size_t i = 0; i < COUNT(buffers); i++)
        buffer_free(buffers[i]);
}
