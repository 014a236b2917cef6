#include "daemon/base/arena.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum {
    ARENA_CHUNK = 8192
};

struct owned {
    struct owned *next;
    void (*release)(void *);
    void *object;
};

struct arena {
    unsigned holders;
    struct owned *owned;
    char *next, *end;
    alignas(max_align_t) char first[ARENA_CHUNK];
};

struct arena *arena_new(void)
{
    struct arena *arena = memory_resize(NULL, 1, sizeof *arena);
    arena->holders = 1;
    arena->owned = NULL;
    arena->next = arena->first;
    arena->end = arena->first + ARENA_CHUNK;
    return arena;
}

struct arena *arena_hold(struct arena *arena)
{
    arena->holders++;
    return arena;
}

void arena_release(struct arena *arena)
{
    if (!arena || --arena->holders)
        return;
    for (struct owned *owned = arena->owned, *next; owned; owned = next) {
        next = owned->next; /* a chunk's note lies in that chunk */
        owned->release(owned->object);
    }
    free(arena);
}

void *arena_take(struct arena *arena, size_t size)
{
    size = (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (size > (size_t)(arena->end - arena->next)) {
        size_t chunk_size = size + ARENA_CHUNK;
        arena->next = memory_resize(NULL, 1, chunk_size);
        arena->end = arena->next + chunk_size;
        arena_own(arena, free, arena->next);
    }
    arena->next += size;
    return arena->next - size;
}

void *arena_zeroed(struct arena *arena, size_t count, size_t size)
{
    size_t total;
    if (__builtin_mul_overflow(count, size, &total))
        memory_exhausted();
    return memset(arena_take(arena, total), 0, total);
}

char *arena_text(struct arena *arena, struct bytes text)
{
    char *copy = arena_take(arena, text.size + 1);
    *(char *)mempcpy(copy, text.data, text.size) = '\0';
    return copy;
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = memory_vprintf(format, arguments);
    va_end(arguments);
    arena_own(arena, free, text);
    return text;
}

void arena_own(struct arena *arena, void (*release)(void *), void *object)
{
    struct owned *owned = arena_take(arena, sizeof *owned);
    *owned = (struct owned){arena->owned, release, object};
    arena->owned = owned;
}
