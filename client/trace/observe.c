#include "client/trace/observe.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/trace/process.h"

/* What these give does not reach a result, or is in the key as $PWD is. */
static word_list harmless_paths = {"/dev/null", "/dev/tty", "/dev/urandom", "/proc/self/exe", NULL};
static word_list harmless_variables = {"TMPDIR", "TMP",  "TEMP",      "TEMPDIR",
                                       "PWD",    "TERM", "MAKEFLAGS", NULL};

static int output_fds[PROGRAM_FILE_COUNT] = {-1, -1};

static int output_index(const struct notes *notes, const char *path)
{
    for (int i = 0; i < PROGRAM_FILE_COUNT; i++)
        if (*path && strcmp(notes->outputs[i].path, path) == 0)
            return i;
    return -1;
}

static bool is_scratch(const struct notes *notes, const char *path)
{
    size_t size = strlen(notes->scratch);
    return strncmp(path, notes->scratch, size) == 0 && (!path[size] || path[size] == '/') &&
           !strstr(path + size, "/../");
}

/* NULL for what is the compile's own, and after a refusal. */
static const struct note *note(struct notes *notes, enum probe probe, int folder, const char *path)
{
    if (!path || !*path || is_scratch(notes, path) || output_index(notes, path) >= 0 ||
        word_find(harmless_paths, path) >= 0)
        return NULL;
    if (path[0] != '/' && folder != AT_FDCWD)
        notes_refuse(notes, "it looks for %s in a folder that it has open", path);
    else if (text_starts_with(path, "/proc/") || text_starts_with(path, "/sys/"))
        notes_refuse(notes, "it reads %s", path);
    return notes_add(notes, probe, path);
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
    observe(process_habit() == HABIT_RECORD_TIME ? PROBE_TIMES : PROBE_KIND, folder, path);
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
    struct notes *notes = process_enter();
    if (!notes)
        return;
    if (word_find(harmless_variables, name) < 0)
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

void observe_opening(int folder, const char *path, bool writes)
{
    if (writes)
        observe_change(folder, path);
    else
        observe(PROBE_FILE, folder, path);
}

/* The compile removes its temporary files. A link stays, and is searched for random names. */
static void preserve(struct notes *notes, const char *prefix, const char *path,
                     const struct stat *status)
{
    char kept[PATH_MAX + 32];
    snprintf(kept, sizeof kept, "%s/%s%lu", notes->scratch, prefix, (unsigned long)status->st_ino);
    if (link(path, kept) != 0 && access(kept, F_OK) != 0)
        notes_refuse(notes, "it cannot link to %s", path);
}

static void check_script(struct notes *notes, const char *path)
{
    struct buffer text = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (!buffer_read(&text, fd, MIB))
        notes_refuse(notes, "it runs %s, which cupj cannot read", path);
    process_check_script(notes, buffer_text(&text));
    buffer_free(&text);
    close(fd);
}

/* Between the note and the call, another file may have come and gone. */
static void confirm_reading(struct notes *notes, const char *path, int fd)
{
    struct stat status = {0};
    bool opened = fd >= 0 && fstat(fd, &status) == 0;
    const struct note *before = notes_find(notes, PROBE_FILE, path);
    int output = output_index(notes, path);
    if (before &&
        (opened ? status.st_ino != before->stamp.inode : before->stamp.kind == STAMP_FILE))
        notes_refuse(notes, "%s changed during the compile, or cannot be read", path);
    else if (opened && output >= 0 && !notes->outputs[output].checksum)
        notes_refuse(notes, "it reads its own output, %s", path);
    else if (opened && before && process_habit() == HABIT_SHELL)
        check_script(notes, path);
    else if (opened && process_habit() == HABIT_COMPRESS && is_scratch(notes, path))
        preserve(notes, PACKED_PREFIX, path, &status);
    else if (opened && is_scratch(notes, path) && fnmatch("*.ii", path, 0) == 0)
        preserve(notes, PREPROCESSED_PREFIX, path, &status);
}

void observe_opened(const char *path, bool writes, int fd)
{
    struct notes *notes = path ? process_enter() : NULL;
    if (!notes)
        return;
    int output = output_index(notes, path);
    if (!writes) {
        confirm_reading(notes, path, fd);
    } else if (output >= 0) {
        output_fds[output] = fd;
        notes->outputs[output].checksum = 0;
    }
    process_leave();
}

/* Other ranks may write to the same path, so what counts is what the file holds at this moment. */
void observe_closing(int fd, FILE *stream)
{
    for (size_t i = 0; i < PROGRAM_FILE_COUNT; i++) {
        struct notes *notes = fd >= 0 && fd == output_fds[i] ? process_enter() : NULL;
        if (!notes)
            continue;
        char path[64];
        uint64_t checksum;
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        if (stream && fflush(stream) != 0)
            notes_refuse(notes, "it cannot write %s", notes->outputs[i].path);
        else if (probe_checksum_file(path, &checksum))
            notes->outputs[i].checksum = checksum;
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
