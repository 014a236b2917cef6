#include "client/preload/tools/trace/observe.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/preload/tools/trace/process.h"

static word_list harmless_paths = {"/dev/null", "/dev/tty", "/dev/urandom", "/proc/self/exe", NULL};
static word_list harmless_variables = {"TMPDIR",    "TMP", "TEMP",
                                       "TEMPDIR",   /* the folder is noted if a result shows it */
                                       "PWD",       /* is one of the places */
                                       "TERM",      /* is part of a stream's probe */
                                       "MAKEFLAGS", /* tells gcc only where make's job server is */
                                       NULL};

static int output_fds[TOOL_FILE_COUNT] = {-1, -1};
static bool has_read_temporary;

static int output_index(const struct notes *notes, const char *path)
{
    for (int i = 0; i < TOOL_FILE_COUNT; i++)
        if (*path && strcmp(notes->outputs[i].path, path) == 0)
            return i;
    return -1;
}

/* The host compiler looks for a temporary file's headers beside it. Those may be in another folder
 * next time, and this one gone. */
static bool is_sought_beside_temporary(struct notes *notes, const char *path)
{
    size_t size = strlen(notes->temporary);
    if (!has_read_temporary || process_habit() != HABIT_PREPROCESS ||
        strncmp(path, notes->temporary, size) != 0 || path[size] != '/' || access(path, F_OK) == 0)
        return false;
    return notes_add(notes, PROBE_TEMPORARY, path + size + 1);
}

/* $PATH counts by the programs to which it leads. A search starts with its first folder. nvcc puts
 * its own folders in front, and the job's count only for a name that those lack. */
static void note_search(struct notes *notes, const char *path)
{
    const char *list = getenv("PATH");
    bool may_have_jobs = list && list[0] == '/' && strlen(list) >= notes->path_size;
    const char *jobs = may_have_jobs ? strchr(list, '\0') - notes->path_size : NULL;
    if (!jobs || (jobs > list && jobs[-1] != ':') ||
        !checksum_equal(checksum_of(bytes_of(jobs)), notes->path_checksum)) {
        notes_add(notes, PROBE_VARIABLE, "PATH");
        return;
    }
    size_t first = strcspn(list, ":");
    const char *name =
        strncmp(path, list, first) == 0 ? path + first + strspn(path + first, "/") : "";
    bool is_itself = process_habit() == HABIT_NONE && strcmp(path, program_invocation_name) == 0;
    if (!*name || name[-1] != '/' || strchr(name, '/') || is_itself)
        return;
    for (; list < jobs; list = strchr(list, ':') + 1) {
        char own[2 * PATH_MAX];
        struct stat status;
        snprintf(own, sizeof own, "%.*s/%s", (int)strcspn(list, ":"), list, name);
        if (list[0] == '/' && stat(own, &status) == 0 && S_ISREG(status.st_mode) &&
            access(own, X_OK) == 0)
            return;
    }
    notes_add(notes, PROBE_COMMAND, name);
}

static bool may_start_programs(void)
{
    return process_habit() == HABIT_NONE || process_habit() == HABIT_SHELL;
}

static bool is_held_slot(const struct notes *notes, const char *path)
{
    return notes->is_private && text_starts_with(path, OWN_DESCRIPTORS);
}

/* The compilers and the shells test whether $PWD is the current folder. The preprocessor asks about
 * these folders only if it is to search them. */
static bool is_harmless(const struct notes *notes, enum probe probe, const char *path)
{
    const char *cwd = getenv("PWD");
    return word_find(harmless_paths, path) >= 0 ||
           (is_held_slot(notes, path) && !strchr(path + strlen(OWN_DESCRIPTORS), '/')) ||
           (!process_only_preprocesses() &&
            (((probe == PROBE_KIND || probe == PROBE_LISTING) &&
              strcmp(path, notes->temporary) == 0) ||
             ((probe == PROBE_KIND || probe == PROBE_TIMES) && cwd && strcmp(path, cwd) == 0)));
}

/* NULL for what is the compile's own, and after a refusal. */
static const struct note *note(struct notes *notes, enum probe probe, int folder, const char *path)
{
    if (!path || !*path || temporary_is_own(notes, path) || output_index(notes, path) >= 0 ||
        is_harmless(notes, probe, path) ||
        (is_sought_beside_temporary(notes, path) && probe != PROBE_FILE))
        return NULL;
    if (path[0] != '/' && folder != AT_FDCWD)
        notes_refuse(notes, "it looks for %s in a folder that it has open", path);
    else if ((text_starts_with(path, "/proc/") || text_starts_with(path, "/sys/")) &&
             !is_held_slot(notes, path))
        notes_refuse(notes, "it reads %s", path);
    if (probe == PROBE_KIND && may_start_programs())
        note_search(notes, path);
    struct note *added = notes_add(notes, probe, path);
    if (added && process_habit() == HABIT_PREPROCESS)
        added->is_included = true;
    return added;
}

void observe(enum probe probe, int folder, const char *path)
{
    struct notes *notes = process_enter();
    if (notes) {
        note(notes, probe, folder, path);
        process_leave();
    }
}

void observe_status(int folder, const char *path, bool follows_link)
{
    if (!follows_link)
        observe(PROBE_LINK, folder, path);
    bool records_time = process_habit() == HABIT_FRONT_END || process_habit() == HABIT_ASSEMBLE;
    observe(records_time ? PROBE_TIMES : PROBE_KIND, folder, path);
}

/* gcc resolves each path at which a header could be. Those of one folder share a probe of it. */
void observe_real_path(const char *path)
{
    struct notes *notes = process_enter();
    if (!notes)
        return;
    const struct note *link = note(notes, PROBE_LINK, AT_FDCWD, path);
    if (link) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s", path);
        note(notes, PROBE_REAL, AT_FDCWD, link->stamp.size ? path : dirname(folder));
    }
    process_leave();
}

void observe_variable(const char *name)
{
    process_remember_variable(name);
    struct notes *notes = process_enter();
    if (!notes)
        return;
    if (word_find(harmless_variables, name) < 0 &&
        !(may_start_programs() && strcmp(name, "PATH") == 0))
        notes_add(notes, PROBE_VARIABLE, name);
    process_leave();
}

void observe_change(int folder, const char *path)
{
    struct notes *notes = process_enter();
    if (!notes)
        return;
    const struct note *before = note(notes, PROBE_WRITTEN, folder, path);
    if (before && before->stamp.kind != STAMP_ABSENT)
        notes_refuse(notes, "it writes %s", path);
    process_leave();
}

/* nvcc finds the stem of its restored stages free just as it asks. */
static void hand_over_claim(const char *path)
{
    struct notes *notes = process_enter();
    if (!notes)
        return;
    if (*notes->claim && strstr(path, notes->claim)) {
        notes->claim[0] = '\0';
        unlink(path);
    }
    process_leave();
}

void observe_opening(int folder, const char *path, bool writes)
{
    if (path && temporary_is_claim(path))
        hand_over_claim(path);
    if (writes)
        observe_change(folder, path);
    else
        observe(PROBE_FILE, folder, path);
}

/* Between the note and the call, another file may have come and gone. */
static void confirm_reading(struct notes *notes, const char *path, int fd)
{
    struct stat status = {0};
    bool opened = fd >= 0 && fstat(fd, &status) == 0;
    const struct note *before = notes_find(notes, PROBE_FILE, path);
    int output = output_index(notes, path);
    bool is_temporary = opened && temporary_is_own(notes, path);
    if (before &&
        (opened ? status.st_ino != before->stamp.inode : before->stamp.kind == STAMP_FILE))
        notes_refuse(notes, "%s changed during the compile, or cannot be read", path);
    else if (opened && output >= 0 && !notes->outputs[output].is_closed)
        notes_refuse(notes, "it reads its own output, %s", path);
    else if (opened && before && process_habit() == HABIT_SHELL)
        shell_check_script(notes, path);
    else if (is_temporary)
        temporary_note_read(notes, process_notes_fd(), path);
    has_read_temporary |= is_temporary;
}

void observe_opened(const char *path, bool writes, int fd)
{
    struct notes *notes = path ? process_enter() : NULL;
    if (!notes)
        return;
    int output = output_index(notes, path);
    if (temporary_is_claim(path)) {
        /* A taken stem is no input: the program tries the next, or fails, which is not kept. */
        if (writes && fd >= 0)
            temporary_note_made(notes, path);
    } else if (!writes) {
        confirm_reading(notes, path, fd);
    } else if (fd < 0 && word_find(harmless_paths, path) < 0) {
        notes_refuse(notes, "it cannot write %s", path);
    } else if (output >= 0) {
        output_fds[output] = fd;
        notes->outputs[output].is_closed = false;
    } else if (temporary_is_own(notes, path)) {
        temporary_note_made(notes, path);
    }
    process_leave();
}

void observe_made(const char *path, int fd)
{
    struct notes *notes = process_enter();
    if (!notes)
        return;
    if (fd < 0)
        notes_refuse(notes, "it cannot write %s", path);
    temporary_note_made(notes, path);
    process_leave();
}

/* The preprocessor opens a file without reading it only to learn its time. */
static void observe_unread(int fd)
{
    struct notes *notes = process_habit() == HABIT_PREPROCESS ? process_enter() : NULL;
    if (!notes)
        return;
    struct stat status;
    if (lseek(fd, 0, SEEK_CUR) == 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
        notes->compares_times = true;
    process_leave();
}

/* Other ranks may write to the same path, so what counts is what the file holds at this moment. */
void observe_closing(int fd, FILE *stream)
{
    if (!stream)
        observe_unread(fd);
    for (size_t i = 0; i < TOOL_FILE_COUNT; i++) {
        struct notes *notes = fd >= 0 && fd == output_fds[i] ? process_enter() : NULL;
        if (!notes)
            continue;
        char path[64];
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        if (stream)
            fflush(stream);
        int readable = open(path, O_RDONLY | O_CLOEXEC);
        notes->outputs[i].is_closed = checksum_file(readable, &notes->outputs[i].checksum);
        close(readable);
        output_fds[i] = -1;
        process_leave();
    }
}

void observe_refusal(const char *why)
{
    struct notes *notes = process_enter();
    if (notes) {
        notes_refuse(notes, "%s", why);
        process_leave();
    }
}
