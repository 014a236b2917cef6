#include "client/preload/tools/trace/held/plan.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/preload/tools/module.h"
#include "client/preload/tools/trace/process.h"
#include "util/random_name.h"
#include "util/text.h"

/* The releases on which the comparison with plain runs has passed, all on x86-64. */
#define COMPARED_NVCC "@(12.[0124689]|13.[0-5])"
#define COMPARED_GCC "*/@([89]|1[0-5])*(.+([0-9]))/cc1plus"

static bool follows(char **argument, const char *option)
{
    return strcmp(argument[-1], option) == 0;
}

/* What follows `start` in the last argument that has it; or NULL. */
static const char *find_argument(const struct plan *plan, const char *start)
{
    const char *found = NULL;
    for (char **argument = plan->arguments; *argument; argument++)
        found = text_starts_with(*argument, start) ? *argument + strlen(start) : found;
    return found;
}

/* The alias with that role, if there is just one. */
static const struct alias *find_alias(const struct plan *plan, enum role role)
{
    const struct alias *found = NULL;
    for (size_t i = 0; i < plan->alias_count; i++) {
        if (plan->aliases[i].role == role && found)
            return NULL;
        found = plan->aliases[i].role == role ? &plan->aliases[i] : found;
    }
    return found;
}

/* The arguments. */

/* cicc's if it gets the id from cudafe++. */
static bool reads_module(const struct plan *plan)
{
    return find_argument(plan, "--module_id_file_name") &&
           !find_argument(plan, "--gen_module_id_file");
}

/* The id has the source's name, and stands in mangled names. So it must keep its length. cicc puts
 * the current folder before a relative path. */
static void make_up_source(const struct plan *plan, struct alias *alias)
{
    const char *name = reads_module(plan) ? "x.cu" : basename(*alias->argument);
    snprintf(alias->made_up, sizeof alias->made_up, "%s%s/%d/%s",
             **alias->argument == '/' ? "/" : "", plan->mark, alias->role, name);
    for (char *at = basename(alias->made_up); !plan->keeps_name && *at && strchr(at + 1, '.'); at++)
        *at = 'x';
    if (plan->keeps_name && alias->role == ROLE_SOURCE)
        snprintf(alias->made_up, sizeof alias->made_up, "%s", plan->source);
}

static void make_up_file(const struct plan *plan, struct alias *alias)
{
    const char *extension = strrchr(basename(*alias->argument), '.');
    if (follows(alias->argument, "-o"))
        extension = ".ptx";
    snprintf(alias->made_up, sizeof alias->made_up, "%s%s%s" TEMPORARY_MARK "%s-%td%.16s",
             alias->role ? "/" : "", alias->role ? plan->mark : "", alias->role ? "/" : "",
             plan->mark, alias - plan->aliases, extension ? extension : "");
}

/* False for an argument that is the same in each run. */
static bool find_role(const struct plan *plan, char **argument, enum role *role)
{
    bool is_temporary = text_starts_with(basename(*argument), TEMPORARY_MARK);
    if (plan->preprocesses)
        *role = strcmp(*argument, plan->source) == 0 ? ROLE_INPUT : ROLE_NAME;
    else if (follows(argument, "--orig_src_file_name"))
        *role = ROLE_SOURCE;
    else if (follows(argument, "--orig_src_path_name"))
        *role = ROLE_REAL_SOURCE;
    else if (follows(argument, "-o"))
        *role = ROLE_FILE;
    else if (is_temporary && strchr(*argument, '/'))
        *role = fnmatch("*.ii", *argument, 0) == 0 ? ROLE_INPUT : ROLE_FILE;
    else
        *role = ROLE_NAME;
    return is_temporary || *role != ROLE_NAME;
}

static bool make_up_names(struct plan *plan)
{
    enum slot next_slot = SLOT_FILES;
    for (char **argument = plan->arguments + 1; *argument; argument++) {
        struct alias *alias = &plan->aliases[plan->alias_count];
        if (plan->alias_count == COUNT(plan->aliases) || next_slot == SLOT_COUNT)
            return false;
        if (!find_role(plan, argument, &alias->role)) {
            buffer_add_string(&plan->key, *argument);
            continue;
        }
        plan->alias_count++;
        alias->argument = argument;
        alias->slot = alias->role == ROLE_FILE ? next_slot++ : SLOT_INPUT;
        if (reads_module(plan) && follows(argument, "--module_id_file_name")) {
            plan->module_slot = alias->slot;
            plan->module.failed = !buffer_read_file(&plan->module, *argument, MIB);
        }
        if (plan->preprocesses && follows(argument, "-o")) {
            plan->output = *argument;
            strcpy(alias->made_up, "-");
        } else if (plan->preprocesses && alias->role == ROLE_INPUT) {
            snprintf(alias->made_up, sizeof alias->made_up, "/%s" MADE_UP_FOLDER "%s.cu",
                     plan->mark, plan->mark);
        } else if (alias->role >= ROLE_SOURCE) {
            make_up_source(plan, alias);
        } else {
            make_up_file(plan, alias);
        }
        buffer_add_string(&plan->key, alias->made_up);
    }
    const struct alias *source = find_alias(plan, ROLE_SOURCE);
    return find_alias(plan, ROLE_INPUT) &&
           (plan->preprocesses ? plan->output != NULL
                               : source && strcmp(*source->argument, plan->source) == 0 &&
                                     find_alias(plan, ROLE_REAL_SOURCE));
}

/* The input. */

/* gcc warns of a backslash at a file's end, and the rest has blanks after it. */
static bool may_go_on(struct bytes text)
{
    while (text.size && strchr(WHITE_SPACE, text.data[text.size - 1]))
        text.size--;
    struct bytes end = bytes_after(text, text.size > 3 ? text.size - 3 : 0);
    return bytes_contain(end, "\\") || bytes_contain(end, "?\?/");
}

static bool divide_source(struct plan *plan, const struct notes *notes, struct bytes text)
{
    struct bytes opening = {text.data, notes->held.size};
    if (text.size < opening.size || !checksum_equal(checksum_of(opening), notes->held.text) ||
        may_go_on(text) || find_argument(plan, "-finput-charset"))
        return false;
    buffer_add_bytes(&plan->opening, opening);
    buffer_printf(&plan->opening, "#if __has_include(\"/%s" MADE_UP_STOP "\")\n#endif\n",
                  plan->mark);
    buffer_printf(&plan->rest, "#line %zu \"%s\"\n", notes->held.line, plan->source);
    buffer_add_bytes(&plan->rest, bytes_after(text, opening.size));
    buffer_add_char(&plan->rest, '\n');
    return plan->rest.size <= MOST_REST_BYTES;
}

/* Its text may look like a marker. */
static bool is_in_raw_string(const char *text, const char *word)
{
    for (const char *at = text; (at = strstr(at, "R\"")); at++) {
        char closing[32];
        int size = (int)strcspn(at + 2, "( \n");
        snprintf(closing, sizeof closing, ")%.*s\"", size, at + 2);
        const char *end = at[2 + size] == '(' && size <= 16 ? strstr(at, closing) : NULL;
        if (end && bytes_contain((struct bytes){at, (size_t)(end - at)}, word))
            return true;
    }
    return false;
}

static bool needs_true_name(const struct plan *plan, const char *text)
{
    char name[PATH_MAX + 4];
    snprintf(name, sizeof name, " \"%s\"", plan->source);
    struct buffer asserts = {0};
    bool needs = text_has_path_builtin(text, &asserts) ||
                 bytes_contain(buffer_bytes(&asserts), name) || is_in_raw_string(text, name);
    buffer_free(&asserts);
    return needs;
}

/* A line such as `# 12 "src/k.cu" 2`. */
struct marker {
    const char *start;
    size_t line;
    struct bytes path;
};

/* The next one for a file that has the source's name, in whichever folder. */
static bool find_marker(const struct plan *plan, const char *text, const char *from,
                        struct marker *found)
{
    char name[NAME_MAX + 2], *path;
    int size = snprintf(name, sizeof name, "%s\"", basename(plan->source));
    for (const char *at = from; (at = strstr(at, name)); at += size) {
        const char *newline = memrchr(text, '\n', (size_t)(at - text));
        found->start = newline ? newline + 1 : text;
        if (!text_starts_with(found->start, "# ") || !strchr("/\"", at[-1]))
            continue;
        found->line = strtoul(found->start + 2, &path, 10);
        found->path = bytes_after((struct bytes){path, (size_t)(at + size - 1 - path)}, 2);
        return true;
    }
    return false;
}

/* A front end tells by the markers' names what belongs to the source itself, and warns only there
 * of what is never used. So all of them get the made-up one, and no other may be a spelling of it.
 *
 * Any cut would be right. This takes the last marker that leads back into the source's opening. */
static bool divide_preprocessed(struct plan *plan, const struct notes *notes, const char *text)
{
    struct buffer *out = &plan->opening;
    const char *done = text, *next = text;
    size_t cut = 0;
    buffer_reserve(out, strlen(text) + MIB);
    bool is_in_opening = true;
    for (struct marker marker; find_marker(plan, text, done, &marker);) {
        if (!bytes_equal(marker.path, bytes_of(plan->source)))
            return false;
        is_in_opening &= marker.line <= notes->held.line;
        if (is_in_opening && marker.start != next)
            cut = out->size + (size_t)(marker.start - done);
        buffer_add(out, done, (size_t)(marker.path.data - done));
        buffer_add_text(out, find_alias(plan, ROLE_SOURCE)->made_up);
        done = marker.path.data + marker.path.size;
        next = strchrnul(done, '\n');
        next += strspn(next, "\n");
        is_in_opening &= text_starts_with(next, "# ");
    }
    buffer_add_text(out, done);
    if (!cut || out->failed || strstr(text, plan->mark))
        return false;
    buffer_add_bytes(&plan->rest, bytes_after(buffer_bytes(out), cut));
    out->size = cut;
    return true;
}

/* Only the preprocessor is told nvcc's release, so it passes the answer on. */
static bool is_compared(const struct plan *plan, struct notes *notes)
{
    const char *major = find_argument(plan, "__CUDACC_VER_MAJOR__=");
    const char *minor = find_argument(plan, "__CUDACC_VER_MINOR__=");
    if (!plan->preprocesses)
        return notes->held.is_compared;
    char release[32];
    snprintf(release, sizeof release, "%s.%s", major ? major : "", minor ? minor : "");
#ifdef __x86_64__
    notes->held.is_compared = fnmatch(COMPARED_NVCC, release, FNM_EXTMATCH) == 0;
#endif
    if (!notes->held.is_compared)
        notes_say_not_held(notes, "cupj has not been tested with nvcc %s on this processor",
                           release);
    else if (fnmatch(COMPARED_GCC, process_program(), FNM_EXTMATCH) != 0)
        notes_say_not_held(notes, "cupj has not been tested with %s", process_program());
    else
        return true;
    return false;
}

static bool divide(struct plan *plan, struct notes *notes, struct buffer *text)
{
    const char *input = NULL;
    enum role role;
    for (char **argument = plan->arguments + 1; *argument; argument++)
        input = find_role(plan, argument, &role) && role == ROLE_INPUT ? *argument : input;
    if (!input || !is_compared(plan, notes) || !buffer_read_file(text, input, LIMIT_RESULT_BYTES) ||
        strlen(buffer_text(text)) != text->size)
        return false;
    if (plan->preprocesses)
        return make_up_names(plan) && divide_source(plan, notes, buffer_bytes(text));
    plan->keeps_name = needs_true_name(plan, buffer_text(text));
    if (!plan->keeps_name || notes->held.has_seen_source)
        return make_up_names(plan) && divide_preprocessed(plan, notes, buffer_text(text));
    notes_say_not_held(notes, "the code may ask for the source's path, which is new");
    return false;
}

bool plan_make(struct plan *plan, struct notes *notes, char **arguments)
{
    *plan = (struct plan){.preprocesses = process_only_preprocesses(), .arguments = arguments};
    memcpy(plan->source, notes->source, sizeof plan->source);
    snprintf(plan->mark, sizeof plan->mark, "cupj%016" PRIx64, notes->held.key.high);
    snprintf(plan->made_up_cwd, sizeof plan->made_up_cwd, "/%s/cwd", plan->mark);
    buffer_add_string(&plan->key, process_program());
    buffer_add_string(&plan->key, arguments[0]);
    struct buffer text = {0};
    bool is_divided = getcwd(plan->cwd, sizeof plan->cwd) && divide(plan, notes, &text);
    buffer_free(&text);
    return is_divided && !plan->opening.failed && !plan->rest.failed && !plan->module.failed;
}

int plan_open_folder(const struct plan *plan)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", (int)(basename(plan->source) - plan->source),
             plan->source);
    return open(folder, O_PATH | O_CLOEXEC);
}

void plan_free(struct plan *plan)
{
    buffer_free(&plan->opening);
    buffer_free(&plan->rest);
    buffer_free(&plan->module);
    buffer_free(&plan->key);
}

/* The outputs. */

/* Whether `made_up` is what has the mark at `mark`. If so, appends the text up to there and `real`,
 * and moves `done` past it. */
static bool put_back(const struct plan *plan, const char **done, const char *mark,
                     const char *made_up, struct bytes real, struct buffer *out)
{
    const char *own = strstr(made_up, plan->mark);
    if (!own || own - made_up > mark - *done || !text_starts_with(mark - (own - made_up), made_up))
        return false;
    const char *start = mark - (own - made_up);
    buffer_add(out, *done, (size_t)(start - *done));
    buffer_add_bytes(out, real);
    *done = start + strlen(made_up);
    return true;
}

static bool put_names_back(const struct plan *plan, const char *text, struct buffer *out)
{
    char folder[sizeof plan->mark + sizeof MADE_UP_FOLDER];
    snprintf(folder, sizeof folder, "/%s" MADE_UP_FOLDER, plan->mark);
    struct bytes real_folder = {plan->source, (size_t)(basename(plan->source) - plan->source)};
    for (const char *mark; (mark = strstr(text, plan->mark));) {
        bool is_known = false;
        for (size_t i = 0; i < plan->alias_count && !is_known; i++) {
            const char *made_up = plan->aliases[i].made_up, *real = *plan->aliases[i].argument;
            is_known =
                put_back(plan, &text, mark, made_up, bytes_of(real), out) ||
                (plan->aliases[i].role == ROLE_FILE &&
                 put_back(plan, &text, mark, basename(made_up), bytes_of(basename(real)), out));
        }
        /* Line information spells other folders in its own way. */
        if (!is_known && path_is_plain(bytes_of(plan->cwd)) && plan->cwd[1])
            is_known = put_back(plan, &text, mark, plan->made_up_cwd, bytes_of(plan->cwd), out);
        if (!is_known && !put_back(plan, &text, mark, folder, real_folder, out))
            return false;
    }
    buffer_add_text(out, text);
    return true;
}

/* The made-up id and the true one, both as far as the process id that a timed one ends with. */
struct modules {
    char made_up[MODULE_SIZE], real[MODULE_SIZE];
    size_t untimed_size; /* 0 if the program has made no id */
};

static struct modules spell_modules(const struct plan *plan)
{
    struct modules modules = {0};
    if (plan->preprocesses || reads_module(plan))
        return modules;
    const struct alias *source = find_alias(plan, ROLE_REAL_SOURCE);
    struct stat status = {0};
    process_enter();
    stat(plan->source, &status);
    modules.untimed_size = module_spell(source->made_up, modules.made_up);
    module_spell(*source->argument, modules.real);
    module_spell_time(status.st_mtime, plan->made_up_cwd, modules.made_up + modules.untimed_size);
    module_spell_time(status.st_mtime, plan->cwd, modules.real + modules.untimed_size);
    process_leave();
    return modules;
}

/* Fails if the id is not as expected, or shows in a form that is not rewritten. */
static bool put_module_back(struct modules modules, struct buffer *text)
{
    size_t size = modules.untimed_size;
    if (!size)
        return true;
    module_replace(text, modules.made_up, modules.real);
    modules.made_up[size] = modules.real[size] = '\0';
    const char *untimed = strstr(buffer_text(text), modules.made_up);
    if (untimed && module_is_timed(bytes_after(buffer_bytes(text), untimed - text->data + size)))
        return false;
    module_replace(text, modules.made_up, modules.real);
    modules.made_up[1 + MODULE_CRC_DIGITS] = '\0';
    return !code_shows(buffer_bytes(text), bytes_of(modules.made_up));
}

/* The rest's first line has become a marker, unless the preprocessor has not seen the rest. */
static bool shows_rest(const struct plan *plan, struct bytes output)
{
    struct bytes rest = buffer_bytes(&plan->rest);
    struct bytes line = bytes_after(bytes_take_line(&rest), strlen("#line"));
    struct buffer marker = {0};
    buffer_printf(&marker, "\n#%.*s\n", (int)line.size, line.data);
    bool is_shown = bytes_contain(output, buffer_text(&marker)) && !marker.failed;
    buffer_free(&marker);
    return is_shown;
}

static bool take_output(const struct plan *plan, const struct modules *modules,
                        const int fds[SLOT_COUNT], int slot, struct buffer *out)
{
    int fd = fds[slot];
    struct buffer text = {0};
    bool is_whole =
        lseek(fd, 0, SEEK_SET) == 0 && buffer_read(&text, fd, LIMIT_RESULT_BYTES) &&
        strlen(buffer_text(&text)) == text.size &&
        (!plan->preprocesses || slot != SLOT_STDOUT || shows_rest(plan, buffer_bytes(&text))) &&
        buffer_reserve(out, text.size + MIB) && put_names_back(plan, buffer_text(&text), out) &&
        put_module_back(*modules, out) &&
        (plan->preprocesses || !code_shows(buffer_bytes(out), bytes_of(plan->mark)));
    is_whole &= !text.failed && !out->failed;
    buffer_free(&text);
    return is_whole;
}

static const char *deliver(const struct plan *plan, struct buffer outputs[SLOT_COUNT],
                           unsigned written)
{
    struct bytes out = buffer_bytes(&outputs[SLOT_STDOUT]),
                 err = buffer_bytes(&outputs[SLOT_STDERR]);
    if ((err.size && isatty(STDERR_FILENO)) || (out.size && !plan->preprocesses))
        return "it prints to a terminal or to standard output";
    bool is_written = !plan->preprocesses || bytes_write_file(plan->output, out);
    for (const struct alias *alias = plan->aliases; alias < plan->aliases + plan->alias_count;
         alias++)
        if (is_written && alias->role == ROLE_FILE && written & 1U << alias->slot)
            is_written = bytes_write_file(*alias->argument, buffer_bytes(&outputs[alias->slot]));
    if (is_written)
        bytes_write(STDERR_FILENO, err);
    return is_written ? NULL : "a write has failed";
}

const char *plan_deliver(const struct plan *plan, const int fds[SLOT_COUNT], unsigned written)
{
    struct buffer outputs[SLOT_COUNT] = {0};
    struct modules modules = spell_modules(plan);
    bool is_whole = true;
    written |= 1U << SLOT_STDOUT | 1U << SLOT_STDERR;
    for (int slot = 0; slot < SLOT_COUNT && is_whole; slot++)
        is_whole =
            !(written & 1U << slot) || take_output(plan, &modules, fds, slot, &outputs[slot]);
    const char *why = is_whole ? deliver(plan, outputs, written) : "an output cannot be rewritten";
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        buffer_free(&outputs[slot]);
    return why;
}
