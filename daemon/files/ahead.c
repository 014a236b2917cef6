#include "daemon/files/ahead.h"

#include <string.h>

#include "daemon/job/frames.h"

/* Past this, a compile's files are asked for one at a time. */
#define MOST_BYTES (32 * MIB)

static struct bytes after_first(struct bytes paths)
{
    return bytes_after(paths, strlen(paths.data) + 1);
}

static bool is_full(const struct ahead *ahead)
{
    return ahead->answers && ahead->answers->bytes > MOST_BYTES;
}

void ahead_add_guesses(struct ahead *ahead, struct bytes guesses)
{
    for (; guesses.size && ahead->guess_count < MOST_GUESSES && !is_full(ahead);
         guesses = after_first(guesses)) {
        size_t size = strlen(guesses.data) + 1;
        if (size <= PATH_MAX) {
            buffer_add(&ahead->guesses, guesses.data, size);
            ahead->guess_count++;
        }
    }
}

void ahead_ask(struct ahead *ahead, struct ask *ask, const struct origin *origin,
               const char *wanted)
{
    size_t count = 1;
    ahead->asked.size = 0;
    buffer_add(&ahead->asked, wanted, strlen(wanted) + 1);
    for (struct bytes rest = buffer_bytes(&ahead->guesses); rest.size; rest = after_first(rest)) {
        if (strcmp(rest.data, wanted) != 0) {
            buffer_add(&ahead->asked, rest.data, strlen(rest.data) + 1);
            count++;
        }
    }
    ahead->guesses.size = ahead->guess_count = 0;
    ahead->asked = memory_take(&ahead->asked);
    ask->guesses = count - 1;
    ask_send(ask, origin, buffer_bytes(&ahead->asked), count, true);
}

size_t ahead_keep(struct ahead *ahead, const struct answer *answer)
{
    size_t kept = 0;
    struct bytes paths = after_first(buffer_bytes(&ahead->asked));
    for (size_t i = 1; i < answer->count && !is_full(ahead); i++, paths = after_first(paths)) {
        const struct stamp *stamp = &answer->stamps[i];
        /* Any other is asked for again if it is needed, and fails then. */
        if (stamp->kind != STAMP_FILE && stamp->kind != STAMP_ABSENT)
            continue;
        if (!ahead->answers)
            ahead->answers = served_new(false);
        struct blob *content = stamp->kind == STAMP_FILE ? blob_new(answer->contents[i]) : NULL;
        served_add(ahead->answers, paths.data, stamp, content ? &answer->digests[i] : NULL, content,
                   &(struct error){0});
        kept += content ? content->size : 0;
        blob_release(content);
    }
    return kept;
}

const struct served_path *ahead_find(const struct ahead *ahead, const char *path)
{
    return ahead->answers ? served_find(ahead->answers, path) : NULL;
}

void ahead_clear(struct ahead *ahead)
{
    buffer_free(&ahead->guesses);
    buffer_free(&ahead->asked);
    if (ahead->answers)
        arena_release(ahead->answers->arena);
    *ahead = (struct ahead){0};
}
