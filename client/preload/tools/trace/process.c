#include "client/preload/tools/trace/process.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "client/base/libc.h"
#include "util/dynamic.h"

/* The libraries that a traced process has loaded, and where the loader would have taken others
 * from. */

/* In each folder of its search, the loader may try these first. */
static const char *const variants[] = {"glibc-hwcaps/x86-64-v4",
                                       "glibc-hwcaps/x86-64-v3",
                                       "glibc-hwcaps/x86-64-v2",
                                       "tls",
                                       "haswell",
                                       "x86_64"};

struct search {
    struct notes *notes;
    const char *program;
    struct buffer folders; /* each with a NUL */
};

static void add_folder(struct search *search, const char *folder)
{
    buffer_add_string(&search->folders, folder);
    for (size_t i = 0; i < COUNT(variants); i++) {
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, variants[i]);
        const struct note *note = notes_add(search->notes, PROBE_KIND, path);
        if (note && note->stamp.kind != STAMP_ABSENT)
            buffer_add_string(&search->folders, path);
    }
}

/* $ORIGIN is the folder of `owner`. */
static void add_list(struct search *search, const char *list, const char *owner)
{
    for (bool more = list && *list; more; list++) {
        const char *origin = text_starts_with(list, "$ORIGIN")     ? "$ORIGIN"
                             : text_starts_with(list, "${ORIGIN}") ? "${ORIGIN}"
                                                                   : "";
        int size = (int)strcspn(list += strlen(origin), ":;");
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s%.*s", *origin ? (int)(basename(owner) - owner) : 0,
                 owner, size, list);
        if (memchr(list, '$', (size_t)size))
            notes_refuse(search->notes, "the loader expands %.*s", size, list);
        add_folder(search, *folder ? folder : ".");
        more = *(list += size);
    }
}

static bool is_cupjs(const char *path)
{
    return strstr(path, "/libcupj-") || text_starts_with(path, "/proc/");
}

static int add_run_path(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    for (size_t i = 0; i < object->dlpi_phnum && !is_cupjs(object->dlpi_name); i++) {
        const void *entries = (const void *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
        if (object->dlpi_phdr[i].p_type == PT_DYNAMIC)
            add_list(search, dynamic_read(object->dlpi_addr, entries).run_path,
                     *object->dlpi_name ? object->dlpi_name : search->program);
    }
    return 0;
}

static int note_library(struct dl_phdr_info *library, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    const char *name = strrchr(library->dlpi_name, '/');
    if (!name++ || is_cupjs(library->dlpi_name))
        return 0;
    notes_add(search->notes, PROBE_PROGRAM, library->dlpi_name);
    notes_add(search->notes, PROBE_LIBRARY, name);
    for (struct bytes rest = buffer_bytes(&search->folders); rest.size;) {
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", bytes_take_string(&rest), name);
        notes_add(search->notes, PROBE_KIND, path);
    }
    return 0;
}

/* `program` is the path of the process's own file. */
static void note_libraries(struct notes *notes, const char *program)
{
    struct search search = {notes, program, {0}};
    notes_add(notes, PROBE_FILE, "/etc/ld.so.preload");
    notes_add(notes, PROBE_VARIABLE, "LD_AUDIT");
    notes_add(notes, PROBE_VARIABLE, "LD_LIBRARY_PATH");
    add_list(&search, secure_getenv("LD_LIBRARY_PATH"), program);
    dl_iterate_phdr(add_run_path, &search);
    dl_iterate_phdr(note_library, &search);
    if (search.folders.failed)
        notes_refuse(notes, "out of memory");
    buffer_free(&search.folders);
}

/* Shells. */

#define BLANKS " \t"

/* libc and the shells read these without getenv(). */
static const char *const variables[] = {"BASH_ENV", "SHELLOPTS", "BASHOPTS",    "LANG",
                                        "LC_ALL",   "LC_CTYPE",  "LC_MESSAGES", "LANGUAGE"};

/* bash takes an exported function for a command of its name. */
static void note_function(struct notes *notes, const char *command)
{
    char name[PATH_MAX];
    command += strspn(command, BLANKS "\"");
    snprintf(name, sizeof name, "BASH_FUNC_%.*s%%%%", (int)strcspn(command, BLANKS "\""), command);
    const struct note *note = notes_add(notes, PROBE_VARIABLE, name);
    if (note && note->stamp.kind != STAMP_ABSENT)
        notes_refuse(notes, "%s is set", name);
}

/* nvcc itself sets $CICC_PATH, and ends a command with 2>&1. */
static bool is_active(const char *at, char quote)
{
    if (*at == '$')
        return !text_starts_with(at, "$@") && !text_starts_with(at, "$CICC_PATH/");
    if (*at == '&' && !quote)
        return !text_starts_with(at, "&1");
    return strchr(quote ? "`" : "`*?[{(;|<~\n", *at);
}

/* Such as ~- and ~alice. */
static bool names_other_folder(const char *command, const char *tilde)
{
    return (tilde == command || strchr(BLANKS "=:>", tilde[-1])) && !strchr(BLANKS "/", tilde[1]);
}

static void check_command(struct notes *notes, const char *command)
{
    char quote = '\0';
    note_function(notes, command);
    for (const char *at = command; *at; at++) {
        if (quote == '\'')
            quote = *at == quote ? '\0' : quote;
        else if (*at == '\\' && at[1])
            at++;
        else if (*at == '"' || (*at == '\'' && !quote))
            quote = quote ? '\0' : *at;
        else if (*at == '~' && !quote && !names_other_folder(command, at))
            notes_add(notes, PROBE_VARIABLE, "HOME");
        else if (is_active(at, quote))
            notes_refuse(notes, "a shell expands %.*s", (int)strcspn(at, BLANKS "\n\""), at);
    }
    if (quote)
        notes_refuse(notes, "a shell's line ends within quotes");
}

/* nvcc starts each of its programs with `sh -c`. */
static void shell_check_arguments(struct notes *notes, char **arguments)
{
    for (size_t i = 0; i < COUNT(variables); i++)
        notes_add(notes, PROBE_VARIABLE, variables[i]);
    note_function(notes, "set");
    const char *first = arguments[0] && arguments[1] ? arguments[1] : "-s";
    bool has_script = (*first != '-' && *first != '+') ||
                      (strcmp(first, "-e") == 0 && arguments[2] && !strchr("-+", *arguments[2]));
    if (has_script)
        return;
    if (strcmp(first, "-c") != 0) {
        notes_refuse(notes, "it runs a shell with %s", first);
        return;
    }
    /* From glibc 2.38, system() puts "--" before the command. */
    for (char **word = arguments + 2; *word; word++)
        check_command(notes, *word);
}

/* None of these is a builtin that reads or runs anything. Without more quotes, the line cannot hand
 * another shell a text to evaluate. */
static bool starts_one_program(const char *line)
{
    return fnmatch("@(exec |/|@(gcc|g++)*([-.0-9]) )*", line, FNM_EXTMATCH) == 0 &&
           !strpbrk(line, "'\\");
}

static bool does_nothing(const char *line)
{
    return fnmatch("@(|#*|set -+([eu])?(o pipefail))", line, FNM_EXTMATCH) == 0;
}

/* Debian's toolkit has a gcc that sets `prog` to the first compiler that answers, and ends with
 * `exec $prog "$@"`. Each of these lines depends only on programs, which are traced. */
#define COMPILER "@(gcc|g++|clang)*([-.0-9])"
#define CHOSEN_EXEC "exec $prog \"$@\""

static bool chooses_compiler(struct notes *notes, const char *line)
{
    bool asks =
        fnmatch("?(el)if " COMPILER " --version >/dev/null 2>&1; then", line, FNM_EXTMATCH) == 0;
    if (asks)
        note_function(notes, strchr(line, ' '));
    return asks || fnmatch("@(prog=@(false|" COMPILER ")|else|fi|exit [1-9]|"
                           "echo \"*([^\"$`\\\\])\" >&2)",
                           line, FNM_EXTMATCH) == 0;
}

void shell_check_script(struct notes *notes, const char *path)
{
    struct buffer text = {0};
    bool is_plain =
        buffer_read_file(&text, path, MIB) && !memchr(buffer_text(&text), '\0', text.size);
    bool chooses = false;
    const char *command = NULL;
    for (char *rest = text.data, *line; is_plain && (line = strsep(&rest, "\n"));) {
        line += strspn(line, BLANKS);
        if (does_nothing(line))
            continue;
        chooses |= text_starts_with(line, "prog=");
        if (command || !chooses || !chooses_compiler(notes, line)) {
            is_plain = !command && starts_one_program(line);
            command = line;
        }
    }
    if (!is_plain)
        notes_refuse(notes, "it runs the script %s, which is not one `exec` line without ' and \\",
                     path);
    else if (command)
        check_command(notes, chooses && strcmp(command, CHOSEN_EXEC) == 0 ? "exec" : command);
    buffer_free(&text);
}

/* The process. */

static struct notes *notes;
static int notes_fd;
static char program[PATH_MAX];
static enum habit habit;
static bool only_preprocesses;

/* The names of the variables that were read before begin(), each with its NUL. */
static struct {
    char names[4096];
    atomic_size_t size; /* past the room if some are missing */
} early;
static bool has_begun;

static _Thread_local bool is_inside;
static _Thread_local int saved_errno;

/* Until now, hooks have noted nothing. Only other libraries have run, and one may be an allocator
 * such as jemalloc, which reads its settings under a lock that a note would need.
 *
 * With another libc it stays so, and the process counts as one that cannot be traced. */
static void begin(void)
{
    has_begun = true;
    const char *fd = libc_is_ours() ? secure_getenv(NOTES_VARIABLE) : NULL;
    notes_fd = fd ? (int)strtol(fd, NULL, 10) : -1;
    struct notes *found = fd ? notes_map(notes_fd) : NULL;
    if (found && (readlink("/proc/self/exe", program, sizeof program - 1) < 0 ||
                  !program_is_known(basename(program), &habit)))
        notes_refuse(found, "it runs %s, which cupj does not know", program);
    notes = found;
}

void process_remember_variable(const char *name)
{
    if (has_begun)
        return;
    size_t size = strlen(name) + 1, start = atomic_fetch_add(&early.size, size);
    if (start + size <= sizeof early.names)
        memcpy(early.names + start, name, size);
}

const char *process_program(void)
{
    return program;
}

enum habit process_habit(void)
{
    return habit;
}

bool process_only_preprocesses(void)
{
    return only_preprocesses;
}

int process_notes_fd(void)
{
    return notes_fd;
}

struct notes *process_enter(void)
{
    if (!notes || notes->refusing || is_inside)
        return NULL;
    is_inside = true;
    saved_errno = errno;
    return notes;
}

void process_leave(void)
{
    errno = saved_errno;
    is_inside = false;
}

/* glibc's list of open streams. */
extern FILE *_IO_list_all;

/* exit() ignores a stream that it cannot flush, as the compilers do a failed write. */
void process_end(bool flushes)
{
    if (!process_enter())
        return;
    if (flushes)
        fflush(NULL);
    for (FILE *stream = _IO_list_all; stream; stream = stream->_chain)
        if (ferror(stream))
            notes_refuse(notes, FAILED_WRITE);
    note_libraries(notes, program);
    process_leave();
}

__attribute__((destructor)) static void check_out(void)
{
    process_end(true);
}

/* With one of these options, a program puts paths into its output, or makes names from them. They
 * may come from a script, a profile or -Xcompiler, so only the program's own arguments tell. */
static const char gcc_recording_options[] =
    "-@(g|f?(auto-)profile|fbranch-probabilities|f*coverage|flto|fmodule|frecord-gcc-switches|"
    "f*-prefix-map|fsanitize|fmessage-length|fworking-directory)*";
static const char *const recording_options[] = {
    [HABIT_PREPROCESS] = gcc_recording_options,
    [HABIT_FRONT_END] = "@(-g|--device-c|--wrap_diagnostics)",
    [HABIT_ASSEMBLE] = "-?(-)@(g|device-debug|c|compile-only|ewp|extensible-*|optf*|options-file*)",
};

static bool is_skipped(char **arguments)
{
    if (habit == HABIT_ASSEMBLE)
        return notes->skips_assembler;
    bool preprocesses = false;
    for (char **word = arguments; *word && word[1] && habit == HABIT_PREPROCESS; word++)
        preprocesses |=
            strcmp(*word, "-o") == 0 && fnmatch(TEMPORARY_MARK "*.ii", basename(word[1]), 0) == 0;
    return notes->skips_front_ends && (preprocesses || habit == HABIT_FRONT_END);
}

static void check_arguments(char **arguments)
{
    /* The tool's own options are in its row. */
    const char *recording = notes->process_count > 1 ? recording_options[habit] : NULL;
    for (char **word = arguments; *word; word++) {
        only_preprocesses |= habit == HABIT_PREPROCESS && strcmp(*word, "-E") == 0;
        if (recording && fnmatch(recording, *word, FNM_EXTMATCH) == 0)
            notes->records_places = true;
        const char *value = strrchr(*word, '=');
        if (value && strcmp(value, "=native") == 0)
            notes_refuse(notes, "%s depends on this machine", *word);
        if (**word == '@')
            notes_refuse(notes, "it takes options from %s", *word);
        if (text_starts_with(*word, "-fplugin="))
            notes_refuse(notes, "cupj does not know what %s reads", *word);
    }
    /* As in #!/usr/bin/env bash. */
    if (strcmp(basename(program), "env") == 0 &&
        (!arguments[0] || !arguments[1] || strpbrk(arguments[1], "-=")))
        notes_refuse(notes, "it runs env with more than a command");
    if (strcmp(basename(program), "bash") == 0)
        notes_add(notes, PROBE_LOCALE, "");
    if (habit == HABIT_SHELL)
        shell_check_arguments(notes, arguments);
}

/* It leaves as well. */
static void note_start(void)
{
    note_libraries(notes, program);
    bool has_all = early.size <= sizeof early.names;
    if (!has_all)
        notes_refuse(notes, "a library reads too many variables as it is loaded");
    process_leave();
    for (size_t at = 0; has_all && at < early.size; at += strlen(early.names + at) + 1)
        (void)!getenv(early.names + at); /* its hook now notes it */
}

void process_start_over(struct notes *others)
{
    notes_unmap(notes);
    notes = others;
    process_enter();
    notes_add(notes, PROBE_PROGRAM, program);
    note_start();
}

__attribute__((constructor(TRACER_STARTS))) static void check_in(int count, char **arguments)
{
    (void)count;
    begin();
    if (!process_enter())
        return;
    const char *started_as = (const char *)getauxval(AT_EXECFN);
    notes->untraced -= notes_token(started_as ? started_as : "");
    notes_add_process(notes, getpid());
    notes_add(notes, PROBE_PROGRAM, program);
    if (is_skipped(arguments))
        _Exit(EXIT_SUCCESS);
    check_arguments(arguments);
    note_start();
}
