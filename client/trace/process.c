#include "client/trace/process.h"

#include <errno.h>
#include <fnmatch.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

/* These are known to reach files and variables only through the calls that have hooks. Any other
 * program, such as ccache or Python, may ask a server or read the clock. */
static const struct {
    const char *pattern;
    enum habit habit;
} programs[] = {
    {"nvcc" PROGRAM_SUFFIX, HABIT_NONE},
    {"ptxas" PROGRAM_SUFFIX, HABIT_RECORD_TIME},
    {"cicc", HABIT_RECORD_TIME},
    {"cudafe++", HABIT_NONE},
    {"fatbinary", HABIT_COMPRESS},
    {"cc1?(plus)", HABIT_PREPROCESS},
    {"?(*-)@(gcc|g++|cc|c++|as)?(-+([0-9.]))", HABIT_NONE},
    {"@(sh|dash|bash)", HABIT_SHELL},
};

/* libc and the shells read these without getenv(). nvcc starts each program through a shell. */
static const char *const shell_variables[] = {"PATH",     "BASH_ENV",    "LANG",    "LC_ALL",
                                              "LC_CTYPE", "LC_MESSAGES", "LANGUAGE"};

static struct notes *notes;
static char program[PATH_MAX];
static enum habit habit;

static _Thread_local bool is_inside;
static _Thread_local int saved_errno;

static bool is_known(void)
{
    for (size_t i = 0; i < COUNT(programs); i++) {
        if (fnmatch(programs[i].pattern, basename(program), FNM_EXTMATCH) == 0) {
            habit = programs[i].habit;
            return true;
        }
    }
    return false;
}

/* Until now, hooks have noted nothing. Only other libraries have run, and one may be an allocator
 * such as jemalloc, which reads its settings under a lock that a note would need. */
static void begin(void)
{
    const char *fd = secure_getenv(NOTES_VARIABLE);
    struct notes *found = fd ? notes_map((int)strtol(fd, NULL, 10)) : NULL;
    if (found && (readlink("/proc/self/exe", program, sizeof program - 1) < 0 || !is_known()))
        notes_refuse(found, "it runs %s, which cupj does not know", program);
    notes = found;
}

enum habit process_habit(void)
{
    return habit;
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

/* nvcc itself sets $CICC_PATH. */
void process_check_script(struct notes *into, const char *text)
{
    for (const char *at = text; (at = strpbrk(at, "$`~")); at++) {
        if (*at == '~')
            notes_add(into, PROBE_VARIABLE, "HOME");
        else if (!text_starts_with(at, "$@") && !text_starts_with(at, "$CICC_PATH/"))
            notes_refuse(into, "a shell expands %.*s", (int)strcspn(at, " \t\n\""), at);
    }
}

static int note_library(struct dl_phdr_info *library, size_t size, void *search)
{
    (void)size;
    const char *name = strrchr(library->dlpi_name, '/');
    if (!name || strstr(name, "/libcupj-") || text_starts_with(library->dlpi_name, "/proc/"))
        return 0;
    notes_add(notes, PROBE_PROGRAM, library->dlpi_name);
    for (const char *list = search; list && *list;) {
        char path[2 * PATH_MAX];
        int length = (int)strcspn(list, ":;");
        snprintf(path, sizeof path, "%.*s%s", length ? length : 1, length ? list : ".", name);
        notes_add(notes, PROBE_KIND, path);
        list += length + (list[length] != '\0');
    }
    return 0;
}

__attribute__((destructor)) void process_note_libraries(void)
{
    if (process_enter()) {
        notes_add(notes, PROBE_VARIABLE, "LD_LIBRARY_PATH");
        dl_iterate_phdr(note_library, secure_getenv("LD_LIBRARY_PATH"));
        process_leave();
    }
}

static void check_arguments(char **arguments)
{
    for (char **word = arguments; *word; word++) {
        const char *value = strrchr(*word, '=');
        if (value && strcmp(value, "=native") == 0)
            notes_refuse(notes, "%s depends on this machine", *word);
        if (**word == '@')
            notes_refuse(notes, "it takes options from %s", *word);
        if (habit == HABIT_SHELL)
            process_check_script(notes, *word);
    }
    for (size_t i = 0; habit == HABIT_SHELL && i < COUNT(shell_variables); i++)
        notes_add(notes, PROBE_VARIABLE, shell_variables[i]);
}

/* A server that the program starts would outlive the scratch folder. */
static void give_back_temporary_folder(void)
{
    if (notes->temporary[0])
        setenv("TMPDIR", notes->temporary, true);
    else
        unsetenv("TMPDIR");
}

__attribute__((constructor)) static void check_in(int count, char **arguments)
{
    (void)count;
    begin();
    if (!process_enter()) {
        if (notes && !is_known())
            give_back_temporary_folder();
        return;
    }
    const char *started_as = (const char *)getauxval(AT_EXECFN);
    notes->untraced -= probe_checksum(bytes_of(started_as ? started_as : ""));
    notes->processes[notes->process_count++ % COUNT(notes->processes)] = getpid();
    notes_add(notes, PROBE_PROGRAM, program);
    check_arguments(arguments);
    process_leave();
    process_note_libraries();
}
