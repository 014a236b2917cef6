#include "client/preload/tools/trace/shell.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define BLANKS " \t"

/* libc and the shells read these without getenv(). */
static const char *const variables[] = {"PATH",   "BASH_ENV", "SHELLOPTS",   "BASHOPTS", "LANG",
                                        "LC_ALL", "LC_CTYPE", "LC_MESSAGES", "LANGUAGE"};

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

void shell_check_arguments(struct notes *notes, char **arguments)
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

void shell_check_script(struct notes *notes, const char *path)
{
    struct buffer text = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool is_plain = buffer_read(&text, fd, MIB) && !memchr(buffer_text(&text), '\0', text.size);
    const char *command = NULL;
    for (char *rest = text.data, *line; is_plain && (line = strsep(&rest, "\n"));) {
        line += strspn(line, BLANKS);
        if (!does_nothing(line)) {
            is_plain = !command && starts_one_program(line);
            command = line;
        }
    }
    if (!is_plain)
        notes_refuse(notes, "it runs the script %s, which is not one `exec` line without ' and \\",
                     path);
    else if (command)
        check_command(notes, command);
    buffer_free(&text);
    close(fd);
}
