#include "daemon/worker/pch_log.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/worker/files.h"

/* It follows a compile's first warning. Unless diagnostics are brief, an empty line follows it. */
#define REMARK "Remark: The warnings can be suppressed with \"-diag-suppress <warning-number>\"\n"
#define WARNING ": warning"

static const char *find(struct bytes text, const char *wanted)
{
    return text.size ? memmem(text.data, text.size, wanted, strlen(wanted)) : NULL;
}

static const char *note_of(const struct work *work, const char *verb)
{
    return arena_printf(work->job->arena, "\"%s\": %s precompiled header file \"" FILES_PCH "\"\n",
                        work->job->parts[0].name, verb);
}

bool pch_log_keep_opening(struct work *work)
{
    const char *note = find(buffer_bytes(&work->log), note_of(work, "creating"));
    if (note)
        work->log.size = (size_t)(note - work->log.data);
    return note;
}

/* These are known to come for each place that deserves them: unused, set but not used, and the two
 * for what is deprecated. */
static bool comes_for_each_place(const char *warning)
{
    static const char *const numbers[] = {" #177-", " #550-", " #1215-", " #1444-"};
    for (size_t i = 0; i < COUNT(numbers); i++)
        if (text_starts_with(warning + strlen(WARNING), numbers[i]))
            return true;
    return false;
}

/* NVRTC gives some warnings once for a compile, and some once for a place in a template. A
 * precompiled header does not record which it has given. */
static bool may_repeat(const char *log, struct bytes opening)
{
    for (const char *at = log; opening.size && (at = strstr(at, WARNING)); at++) {
        const char *start = at, *end = at + 1 + strcspn(at + 1, ":");
        while (comes_for_each_place(at) && start > log && start[-1] != '\n')
            start--;
        if (memmem(opening.data, opening.size, start, (size_t)(end - start)))
            return true;
    }
    return false;
}

bool pch_log_restore(struct work *work, struct bytes opening)
{
    const char *note = note_of(work, "using"), *at = find(buffer_bytes(&work->log), note);
    if (!at)
        return false;
    struct buffer old = buffer_move(&work->log);
    struct bytes rest = bytes_after(buffer_bytes(&old), (size_t)(at - old.data) + strlen(note));
    /* With the remark before the note, the rest has none, and so the opening needs it. */
    const char *early = find((struct bytes){old.data, (size_t)(at - old.data)}, REMARK),
               *remark = find(opening, REMARK) ? find(rest, REMARK) : NULL;
    bool sure = !(early && !find(opening, REMARK)) &&
                !may_repeat(arena_text(work->job->arena, rest), opening);
    buffer_add_bytes(&work->log, opening);
    if (remark) {
        buffer_add(&work->log, rest.data, (size_t)(remark - rest.data));
        size_t size = strlen(REMARK) + (find(opening, REMARK "\n") != NULL);
        rest = bytes_after(rest, (size_t)(remark - rest.data) + size);
    }
    buffer_add_bytes(&work->log, rest);
    buffer_free(&old);
    return sure;
}
