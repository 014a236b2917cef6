#include "client/preload/tools/notes.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)
/* For the copies. Only what is written takes memory. */
#define MOST_COPIED_BYTES GIB

struct notes *notes_create(int *fd)
{
    /* Past this limit, ftruncate() raises a signal. */
    struct rlimit limit;
    size_t size = sizeof(struct notes) + MOST_COPIED_BYTES;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size)
        size = limit.rlim_cur;
    if (size < sizeof(struct notes)) {
        errno = EFBIG;
        return NULL;
    }
    *fd = memfd_create("cupj-trace", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    bool made = *fd >= 0 && ftruncate(*fd, (off_t)size) == 0 && fcntl(*fd, F_ADD_SEALS, SEALS) == 0;
    struct notes *notes = made ? notes_map(*fd) : NULL;
    if (notes)
        notes->size = size;
    else if (*fd >= 0)
        close(*fd);
    return notes;
}

struct notes *notes_create_private(const struct notes *run)
{
    struct notes *notes =
        mmap(NULL, sizeof *notes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (notes == MAP_FAILED)
        return NULL;
    memcpy(notes->temporary, run->temporary, sizeof notes->temporary);
    notes->is_private = true;
    return notes;
}

struct notes *notes_map(int fd)
{
    struct stat status;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || (seals & SEALS) != SEALS || fstat(fd, &status) != 0 ||
        status.st_size < (off_t)sizeof(struct notes))
        return NULL;
    void *notes = mmap(NULL, sizeof(struct notes), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return notes == MAP_FAILED ? NULL : notes;
}

void notes_unmap(struct notes *notes)
{
    if (notes)
        munmap(notes, sizeof *notes);
}

void notes_refuse(struct notes *notes, const char *format, ...)
{
    if (atomic_exchange(&notes->refusing, true))
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(notes->refusal, sizeof notes->refusal, format, arguments);
    va_end(arguments);
    notes->refused = true;
}

void notes_say_not_held(struct notes *notes, const char *format, ...)
{
    if (atomic_exchange(&notes->held.has_failure, true))
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(notes->held.failure, sizeof notes->held.failure, format, arguments);
    va_end(arguments);
}

void notes_add_process(struct notes *notes, pid_t pid)
{
    notes->processes[notes->process_count++ % COUNT(notes->processes)] = pid;
}

uint64_t notes_token(const char *path)
{
    return checksum_of(bytes_of(path)).low;
}

static struct note *note_in(struct notes *notes, uint32_t place)
{
    return place ? (struct note *)(void *)(notes->heap + place) : NULL;
}

/* The slot that has the note, or the empty one where it belongs. */
static _Atomic uint32_t *slot_for(struct notes *notes, enum probe probe, const char *name,
                                  struct note **found)
{
    for (uint64_t at = notes_token(name) + probe;; at++) {
        _Atomic uint32_t *slot = &notes->slots[at % COUNT(notes->slots)];
        *found = note_in(notes, *slot);
        if (!*found || ((*found)->probe == probe && strcmp((*found)->name, name) == 0))
            return slot;
    }
}

struct note *notes_find(struct notes *notes, enum probe probe, const char *name)
{
    struct note *found;
    slot_for(notes, probe, name, &found);
    return found;
}

struct note *notes_at(struct notes *notes, size_t index)
{
    return index < COUNT(notes->order) ? note_in(notes, notes->order[index]) : NULL;
}

bool notes_has_included(struct notes *notes, const char *path)
{
    const struct note *note = notes_find(notes, PROBE_FILE, path);
    return note && note->is_included;
}

bool note_needs_content(const struct note *note)
{
    return note->stamp.kind == STAMP_FILE && note->stamp.trust == TRUST_NONE;
}

static bool has_stamp(const struct note *note, struct stamp stamp)
{
    stamp.trust = note->stamp.trust;
    return memcmp(&stamp, &note->stamp, sizeof stamp) == 0;
}

static bool has_found(const struct note *note, const struct observation *observation)
{
    return has_stamp(note, observation->stamp) &&
           (!note_needs_content(note) ||
            checksum_equal(checksum_of(buffer_bytes(&observation->content)), note->checksum));
}

/* A compiler gives its children other variables, which follow from those that it was given. */
bool note_agrees(const struct note *note, const struct observation *observation)
{
    return note->probe == PROBE_VARIABLE || has_found(note, observation);
}

const struct note *notes_first_changed(struct notes *notes)
{
    struct error error = {0};
    struct stamper stamper = stamper_new(&error);
    struct observation observation = {0};
    const struct note *changed = NULL;
    for (size_t i = 0; i < notes->count && !changed; i++) {
        const struct note *note = notes_at(notes, i);
        if (!note)
            continue;
        probe_look(&stamper, note->probe, note->name, note_needs_content(note), &observation);
        changed = error.code == CODE_OK && has_found(note, &observation) ? NULL : note;
    }
    buffer_free(&observation.content);
    return changed;
}

static void look(struct notes *notes, struct note *note)
{
    struct error error;
    error.code = CODE_OK;
    struct stamper stamper = stamper_new(&error);
    struct observation observation = {0};
    /* Only a look at its content tells whether a file's stamp will show a change. */
    probe_look(&stamper, note->probe, note->name, note->probe == PROBE_FILE, &observation);
    if (note->probe == PROBE_PROGRAM && observation.stamp.trust == TRUST_NONE)
        probe_look(&stamper, note->probe, note->name, true, &observation);
    note->stamp = observation.stamp;
    if (note_needs_content(note))
        note->checksum = checksum_of(buffer_bytes(&observation.content));
    buffer_free(&observation.content);

    if (error.code != CODE_OK)
        notes_refuse(notes, "%s", error.message);
    else if (observation.stamp.kind == STAMP_TOO_LARGE)
        notes_refuse(notes, "%s is too large", note->name);
    else if (note->probe == PROBE_FILE && stamper.mode && !S_ISREG(stamper.mode) &&
             !S_ISDIR(stamper.mode))
        notes_refuse(notes, "it reads %s, which is no file", note->name);
}

/* It looks unless there is a `model`. */
static struct note *add(struct notes *notes, enum probe probe, const char *name,
                        const struct note *model)
{
    struct note *found = notes_find(notes, probe, name);
    if (found || notes->refusing)
        return found;
    size_t size = (sizeof(struct note) + strlen(name) + 8) & ~(size_t)7;
    size_t place = atomic_fetch_add(&notes->used, size) + 8;
    size_t index = notes->count++;
    if (index >= COUNT(notes->order) || place + size > sizeof notes->heap) {
        notes_refuse(notes, "it tries too many paths");
        return NULL;
    }
    struct note *note = note_in(notes, (uint32_t)place);
    note->probe = probe;
    memcpy(note->name, name, strlen(name) + 1);
    if (model) {
        note->stamp = model->stamp;
        note->checksum = model->checksum;
    } else {
        look(notes, note);
    }
    for (;;) {
        _Atomic uint32_t *slot = slot_for(notes, probe, name, &found);
        if (found)
            return found;
        if (atomic_compare_exchange_strong(slot, &(uint32_t){0}, (uint32_t)place)) {
            notes->order[index] = (uint32_t)place;
            return note;
        }
    }
}

struct note *notes_add(struct notes *notes, enum probe probe, const char *name)
{
    return add(notes, probe, name, NULL);
}

void notes_adopt(struct notes *notes, const struct note *other, const char *name)
{
    struct note *note = add(notes, other->probe, name, other);
    if (note && other->is_included)
        note->is_included = true;
    if (note && note->probe != PROBE_VARIABLE &&
        (!has_stamp(note, other->stamp) || (note_needs_content(note) && note_needs_content(other) &&
                                            !checksum_equal(note->checksum, other->checksum))))
        notes_refuse(notes, "%s changed during the compile", name);
}

/* The source of a ptxas may be a temporary file of an nvcc that is not traced. */
bool temporary_is_own(struct notes *notes, const char *path)
{
    const char *name = basename(path);
    return (text_starts_with(name, TEMPORARY_MARK) && strcmp(path, notes->source) != 0) ||
           notes_find(notes, PROBE_OWN, name);
}

bool temporary_is_claim(const char *path)
{
    const char *name = basename(path);
    if (!text_starts_with(name, TEMPORARY_MARK) || strlen(name) != STEM_SIZE)
        return false;
    char own[STEM_SIZE + 1];
    snprintf(own, sizeof own, STEM_FORMAT, (unsigned)getpid(), 0U);
    size_t before_counter = (size_t)(strrchr(own, '_') - own);
    return strncmp(name, own, before_counter) == 0;
}

void temporary_note_made(struct notes *notes, const char *path)
{
    notes_add(notes, PROBE_OWN, basename(path));
    notes_add(notes, PROBE_SCRATCH, "");
}

void temporary_remove_all(struct notes *notes)
{
    for (size_t i = 0; i < notes->count; i++) {
        const struct note *note = notes_at(notes, i);
        char path[2 * PATH_MAX];
        if (note && note->probe == PROBE_OWN && text_starts_with(note->name, TEMPORARY_MARK)) {
            snprintf(path, sizeof path, "%s/%s", notes->temporary, note->name);
            unlink(path);
        }
    }
}

/* gcc's own files and a fatbin's listing show nothing that the others do not. */
void temporary_note_read(struct notes *notes, int fd, const char *path)
{
    struct note *note = notes_find(notes, PROBE_OWN, basename(path));
    if (!note)
        notes_refuse(notes, "it reads %s, which it has not made", path);
    if (!note || note->copy_at || !text_starts_with(note->name, TEMPORARY_MARK) ||
        fnmatch("*.fatbin.c", path, 0) == 0)
        return;
    struct stat status = {0};
    int file = open(path, O_RDONLY | O_CLOEXEC);
    size_t size = fstat(file, &status) == 0 ? (size_t)status.st_size : 0;
    size_t at = sizeof *notes + atomic_fetch_add(&notes->copied, size);
    void *content = size ? mmap(NULL, size, PROT_READ, MAP_SHARED | MAP_POPULATE, file, 0) : NULL;
    if (file >= 0 && size <= LIMIT_RESULT_BYTES && at + size <= notes->size &&
        pwrite(fd, content, size, (off_t)at) == (ssize_t)size) {
        note->copy_size = size;
        note->copy_at = at;
    } else {
        notes_refuse(notes, "cupj cannot copy %s", path);
    }
    munmap(content, size);
    close(file);
}

bool temporary_copy(const struct note *note, int fd, struct buffer *out)
{
    size_t size = note ? note->copy_size : 0;
    if (!note || !note->copy_at)
        return false;
    char *room = buffer_reserve(out, size);
    out->failed |= !room || pread(fd, room, size, (off_t)note->copy_at) != (ssize_t)size;
    out->size += out->failed ? 0 : size;
    return true;
}
