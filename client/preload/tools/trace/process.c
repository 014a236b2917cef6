#include "client/preload/tools/trace/process.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "client/base/libc.h"
#include "client/preload/tools/trace/libraries.h"
#include "client/preload/tools/trace/shell.h"

static struct notes *notes;
static char program[PATH_MAX];
static enum habit habit;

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
    struct notes *found = fd ? notes_map((int)strtol(fd, NULL, 10)) : NULL;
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
    libraries_note(notes, program);
    process_leave();
}

__attribute__((destructor)) static void check_out(void)
{
    process_end(true);
}

static void check_arguments(char **arguments)
{
    for (char **word = arguments; *word; word++) {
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
    if (habit == HABIT_SHELL)
        shell_check_arguments(notes, arguments);
}

__attribute__((constructor)) static void check_in(int count, char **arguments)
{
    (void)count;
    begin();
    if (!process_enter())
        return;
    const char *started_as = (const char *)getauxval(AT_EXECFN);
    notes->untraced -= notes_token(started_as ? started_as : "");
    notes->processes[notes->process_count++ % COUNT(notes->processes)] = getpid();
    notes_add(notes, PROBE_PROGRAM, program);
    check_arguments(arguments);
    libraries_note(notes, program);
    bool has_all = early.size <= sizeof early.names;
    if (!has_all)
        notes_refuse(notes, "a library reads too many variables as it is loaded");
    process_leave();
    for (size_t at = 0; has_all && at < early.size; at += strlen(early.names + at) + 1)
        (void)!getenv(early.names + at); /* its hook now notes it */
}
