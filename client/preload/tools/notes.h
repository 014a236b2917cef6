/* The memory in which all processes of one compile note their probes. Each probe is noted once,
 * with what it found just before the compiler looked. Any process may add at any time. */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "client/preload/tools/probe.h"

/* Has the descriptor of the memory. */
#define NOTES_VARIABLE "CUPJ_TRACE"

/* NVIDIA's programs name their temporary files with a stem: this mark, their pid and a counter.
 * They claim it with an empty file, and pass over one that is claimed. gcc uses mkstemps(). */
#define TEMPORARY_MARK "tmpxft_"
#define STEM_FORMAT TEMPORARY_MARK "%08x_%08x"
#define STEM_SIZE (sizeof TEMPORARY_MARK "01234567_01234567" - 1)

/* The files that a tool makes. */
enum tool_file {
    TOOL_CODE,
    TOOL_DEPENDENCIES,
    TOOL_FILE_COUNT
};

/* A held process reaches the run's files through these. */
#define OWN_DESCRIPTORS "/proc/self/fd/"

enum {
    NOT_HELD_SIZE = 256
};

struct note {
    struct stamp stamp;
    struct checksum checksum; /* of the content, unless the stamp stands for it */
    enum probe probe;
    atomic_bool is_included;          /* the preprocessor has made this probe */
    bool is_searched;                 /* by the process that supervises */
    atomic_size_t copy_at, copy_size; /* of a temporary file, in the memory after the notes; or 0 */
    char name[];
};

struct notes {
    /* Set before the compile starts. A path that does not apply is "". */
    char source[PATH_MAX];
    char temporary[PATH_MAX]; /* the folder for temporary files */
    size_t size;              /* of the memory */
    size_t path_size;         /* of $PATH, before the tool adds its own folders in front */
    struct checksum path_checksum;
    bool skips_front_ends, skips_assembler; /* their outputs are in place; see stages.h */
    char claim[STEM_SIZE + 1];              /* the stem of those, until nvcc claims it itself */
    struct {
        char path[PATH_MAX];
        struct checksum checksum; /* as its writer closed it */
        atomic_bool is_closed;
    } outputs[TOOL_FILE_COUNT];

    /* See opening.h. */
    struct {
        struct checksum key, text;
        size_t size, line; /* where the rest of the source begins; line 0 if nothing is held */
        long idle_s;
        bool has_seen_source;                /* the job has compiled one at this path before */
        atomic_bool is_compared;             /* with plain runs, for this release of nvcc */
        atomic_uint resumed;                 /* programs that have not read the opening */
        _Atomic uint64_t spent_us, saved_us; /* of CPU time, in no child of the tool's */
        atomic_bool was_wasted; /* a held process was outdated before any run had gained from it */
        atomic_bool has_failure;
        char failure[NOT_HELD_SIZE];
    } held;
    bool is_private; /* they are a held process's */

    atomic_bool records_places; /* a program was given an option such as -g */
    atomic_bool compares_times; /* `#pragma GCC dependency` may have compared two files' times */

    /* The checksum of a program's path is added when it is started, and taken off when it turns out
     * to be traced. So this ends as 0 unless one was not. */
    _Atomic uint64_t untraced;
    _Atomic pid_t processes[64]; /* the latest */
    atomic_uint process_count;
    atomic_bool unstarted; /* the first program could not be run */

    atomic_bool refusing, refused;
    char refusal[512]; /* why the result must not be kept, once `refused` is set */

    atomic_uint count;
    atomic_size_t used, copied;
    _Atomic uint32_t order[LIMIT_SERVED_PATHS];     /* places in the heap, or 0 */
    _Atomic uint32_t slots[2 * LIMIT_SERVED_PATHS]; /* the same, by hash */
    _Alignas(struct note) char heap[16 * MIB];
};

/* Sets `fd`, which is close-on-exec. NULL, with errno set, on failure. */
struct notes *notes_create(int *fd);
/* For a held process. Each of its forks gets a copy. NULL on failure. */
struct notes *notes_create_private(const struct notes *run);
/* NULL if `fd` is anything else. */
struct notes *notes_map(int fd);
/* Takes NULL. */
void notes_unmap(struct notes *notes);

/* Only the first reason is kept. */
void notes_refuse(struct notes *notes, const char *format, ...) PRINTF_LIKE(2, 3);
void notes_say_not_held(struct notes *notes, const char *format, ...) PRINTF_LIKE(2, 3);
void notes_add_process(struct notes *notes, pid_t pid);
/* Looks and adds a note, unless there is one. NULL after a refusal. */
struct note *notes_add(struct notes *notes, enum probe probe, const char *name);
/* Adds another compile's note under `name`, without looking. */
void notes_adopt(struct notes *notes, const struct note *other, const char *name);
/* These may give NULL. */
const struct note *notes_first_changed(struct notes *notes);
struct note *notes_find(struct notes *notes, enum probe probe, const char *name);
struct note *notes_at(struct notes *notes, size_t index);
/* Whether the preprocessor has opened, or tried to open, the path as it is spelled. */
bool notes_has_included(struct notes *notes, const char *path);

/* What `untraced` counts for a program. */
uint64_t notes_token(const char *path);

/* Whether a note's observation can only be compared with one that has its content. */
bool note_needs_content(const struct note *note);
bool note_agrees(const struct note *note, const struct observation *observation);

/* The files in which a compile's programs hand their work on. They lie where they do in a plain
 * run. No result depends on them, but they show what the final code no longer does. */

/* Whether `path` has the name of one. */
bool temporary_is_own(struct notes *notes, const char *path);
/* Whether `path` would claim a stem for this process. */
bool temporary_is_claim(const char *path);
void temporary_note_made(struct notes *notes, const char *path);
void temporary_remove_all(struct notes *notes);
/* A program has opened one to read it. It is copied through `fd`, the descriptor of the memory. */
void temporary_note_read(struct notes *notes, int fd, const char *path);
/* Appends that copy. False if there is none. */
bool temporary_copy(const struct note *note, int fd, struct buffer *out);
